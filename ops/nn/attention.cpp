#include "ops/nn/attention.h"

#include "ops/helpers.h"
#include "ops/tensor/dropout.h"

namespace rote {
namespace {

using namespace attention;

constexpr const char* kLogSumDoc =
    "[batch, heads, queries]: the logsumexp of each row of scores; infinity if all keys are "
    "masked.";

void unify_attention(const ShapeInference& shapes, const ShapeSlot& out, const ShapeSlot& log_sum) {
  const ShapeSlot query = shapes.input(kQuery);
  const ShapeSlot key = shapes.input(kKey);
  const ShapeSlot value = shapes.input(kValue);
  for (const ShapeSlot& operand : {query, key, value, out}) {
    operand.set_rank(4, "the operands must be [batch, heads, length, width]");
    unify(query[0], operand[0], "the batch sizes differ");
  }
  unify(query[1], out[1]);
  unify(key[1], value[1], "the numbers of heads of key and value differ");
  if (query[1].known() && key[1].known() && *query[1] != *key[1] &&
      (*key[1] == 0 || *query[1] == 0 || *query[1] % *key[1] != 0))
    fail("the query's {} heads must be a multiple of the key's {}", *query[1], *key[1]);
  unify(query[3], key[3], "the widths of query and key differ");
  unify(key[2], value[2], "the lengths of key and value differ");
  unify(query[2], out[2]);
  unify(value[3], out[3]);
  log_sum.set_rank(3);
  for (const std::int64_t axis : {0, 1, 2}) unify(query[axis], log_sum[axis]);

  if (shapes.has_input(kSeed)) shapes.input(kSeed).set_rank(0);
  else if (shapes.attrs<AttentionAttrs>().dropout_p > 0)
    fail("dropout_p={} requires the seed input", shapes.attrs<AttentionAttrs>().dropout_p);
  if (!shapes.has_input(kMask)) return;
  const ShapeSlot mask = shapes.input(kMask);
  mask.set_rank(4, "the mask must have 4 dimensions");
  for (const std::int64_t axis : {0, 1, 2, 3}) {
    if (mask[axis].known() && *mask[axis] != 1)
      unify(axis == 3 ? key[2] : query[axis], mask[axis],
            "the mask must broadcast to [batch, heads, queries, keys]");
  }
}

void check_mask_and_seed_dtypes(const TypeInference& types) {
  if (types.has_input(kSeed)) types.input(kSeed).set(kInt64);
  const PartialDtype mask = types.has_input(kMask) ? *types.input(kMask) : PartialDtype();
  if (mask && mask != kBool && mask != kFloat32)
    unify(types.input(kQuery), types.input(kMask),
          "the mask must be bool, float32 or of the query's dtype");
}

Op& define_attention_op(std::string_view name, std::string description) {
  return define_op(name, std::move(description))
      .input("query", "[batch, heads, queries, width].")
      .input("key", "[batch, key heads, keys, width]. Consecutive query heads share a key head.")
      .input("value", "[batch, key heads, keys, value width].")
      .input(
          "mask",
          "Broadcasts to the scores. A bool mask is true for attended keys; a float mask is added.",
          {.optional = true})
      .input("seed", "An int64 scalar that determines the dropout.", {.optional = true})
      .attribute(&AttentionAttrs::is_causal, "is_causal", "Query i attends only to keys 0 to i.",
                 {.affects = Affects::Plan})
      .attribute(&AttentionAttrs::scale, "scale",
                 "Multiplies the scores; by default 1 / sqrt(width).", {.affects = Affects::Plan})
      .attribute(&AttentionAttrs::dropout_p, "dropout_p", "The probability of dropping a weight.",
                 {.affects = Affects::Plan, .min = 0, .max = 1})
      .attribute(
          &AttentionAttrs::differentiates_mask, "differentiates_mask",
          "Whether the mask needs a gradient. With dropout, it must be set in the forward pass.")
      .layout([](const LayoutQuery& query) {
        return query.output == kGradScores
                   ? dense_strides(query.sizes)
                   : get_strides_like(*query.inputs[query.output], query.sizes);
      });
}

const Op& kAttentionBackward =
    define_attention_op("attention_backward", "The gradients of attention.")
        .input("grad", kGradDoc)
        .input("out", "The forward output.")
        .input("log_sum", kLogSumDoc)
        .outputs_from([](AttrsRef attrs) {
          Arguments outputs = {{"grad_query", "Like the query."},
                               {"grad_key", "Like the key."},
                               {"grad_value", "Like the value."}};
          if (attrs.as<AttentionAttrs>().differentiates_mask)
            outputs.push_back({"grad_scores", "[batch, heads, queries, keys]."});
          return outputs;
        })
        .dtype([](const TypeInference& types) {
          unify_dtypes(types, {kQuery, kKey, kValue, kGrad, kResult}, {0, 1, 2});
          check_mask_and_seed_dtypes(types);
          set_statistics_dtype(types.input(kQuery), types.input(kLogSum));
          if (types.output_count() > kGradScores)
            set_statistics_dtype(types.input(kQuery), types.output(kGradScores));
        })
        .shape([](const ShapeInference& shapes) {
          unify_attention(shapes, shapes.input(kGrad), shapes.input(kLogSum));
          unify(shapes.input(kGrad), shapes.input(kResult));
          for (const std::size_t i : {kQuery, kKey, kValue})
            unify(shapes.input(i), shapes.output(i));
          const ShapeSlot query = shapes.input(kQuery);
          if (shapes.output_count() > kGradScores)
            shapes.output(kGradScores)
                .set({*query[0], *query[1], *query[2], *shapes.input(kKey)[2]});
        });

void differentiate_attention(const Backward& b);

const Op& kAttention =
    define_attention_op("attention",
                        "Scaled dot-product attention, in memory linear in the lengths.")
        .output("out", "[batch, heads, queries, value width].")
        .output("log_sum", kLogSumDoc, {.auxiliary = true})
        .dtype([](const TypeInference& types) {
          unify_dtypes(types, {kQuery, kKey, kValue}, 0);
          check_mask_and_seed_dtypes(types);
          set_statistics_dtype(types.input(kQuery), types.output(1));
        })
        .shape([](const ShapeInference& shapes) {
          unify_attention(shapes, shapes.output(0), shapes.output(1));
        })
        .gradient({Saved::all_inputs() | Saved::output(0) | Saved::output(1)},
                  differentiate_attention);

Tensor repeat_heads(const Tensor& operand, int64_t head_count) {
  return operand.size(-3) == head_count
             ? operand
             : operand.repeat_interleave(head_count / operand.size(-3), -3);
}

// Reconstructs the forward pass's dropout mask. A vendor kernel has its own RNG, so the same kernel
// is rerun with uniform scores and one-hot values that each select one key.
Tensor recover_dropout_mask(const Backward& b) {
  const NoGradGuard no_grad;
  const Tensor& value = b.input(kValue);
  const Tensor& mask = b.input(kMask);
  const Tensor inputs[] = {zeros_like(b.input(kQuery)), zeros_like(b.input(kKey)),
                           mask.defined() ? ones_like(mask) : mask};
  const Tensor distances =
      make_index_range(value.size(2), value).unsqueeze(1) - make_index_range(value.size(3), value);
  std::vector<Tensor> parts;
  for (int64_t first = 0; first < value.size(2); first += value.size(3)) {
    const Tensor selectors = empty_like(value).copy_(distances == first);
    parts.push_back(call(kAttention, {inputs[0], inputs[1], selectors, inputs[2], b.input(kSeed)},
                         b.attrs<AttentionAttrs>()) > 0);
  }
  return cat(parts, 3).narrow(3, 0, value.size(2));
}

// Attention composed of simpler ops, for higher derivatives. `x` holds the query, key, value and
// mask.
Tensor decompose_attention(const Backward& b, TensorList x) {
  const auto& attrs = b.attrs<AttentionAttrs>();
  const Tensor& query = x[kQuery];
  const Tensor& mask = x[kMask];
  const Tensor key = repeat_heads(to_opmath(x[kKey]), query.size(1));
  Tensor scores = (to_opmath(query) * get_scale(attrs, query.size(3))).matmul(key.mT());
  if (mask.defined())
    scores = mask.dtype() == kBool ? where(mask, std::move(scores), -HUGE_VAL)
                                   : std::move(scores) + mask;
  if (attrs.is_causal)
    scores = where(
        make_index_range(query.size(2), query).unsqueeze(1) >= make_index_range(key.size(2), query),
        std::move(scores), -HUGE_VAL);
  if (mask.defined() && scores.numel() > 0) {
    const Tensor is_fully_masked = scores.detach().amax(-1, true) == -HUGE_VAL;
    scores = where(is_fully_masked, 0, where(is_fully_masked, 0, std::move(scores)).softmax(-1));
  } else {
    scores = scores.softmax(-1);
  }
  if (attrs.dropout_p > 0 && x[kValue].numel() > 0)
    scores = call(ROTE_OP(masked_scale),
                  {scores, recover_dropout_mask(b), get_dropout_scale(attrs.dropout_p)});
  return scores.matmul(repeat_heads(to_opmath(x[kValue]), query.size(1))).to(query.dtype());
}

void differentiate_attention(const Backward& b) {
  if (Backward::is_recorded()) {
    differentiate_decomposition(
        b, kSeed, [&](TensorList x) { return DecomposedOutputs{decompose_attention(b, x)}; });
    return;
  }
  AttentionAttrs attrs = b.attrs<AttentionAttrs>();
  if (b.needs(kMask) && !attrs.differentiates_mask && attrs.dropout_p > 0)
    fail("with dropout_p={}, the mask's gradient needs differentiates_mask=true", attrs.dropout_p);
  attrs.differentiates_mask |= b.needs(kMask);
  Tensor grads[4];
  const Output outputs[] = {grads[0], grads[1], grads[2], grads[3]};
  call_into(kAttentionBackward,
            {b.input(kQuery), b.input(kKey), b.input(kValue), b.input(kMask), b.input(kSeed),
             b.grad(), b.output(0), b.output(1)},
            {outputs, attrs.differentiates_mask ? 4UL : 3UL}, attrs);
  for (const std::size_t i : {kQuery, kKey, kValue, kMask}) b.set(i, std::move(grads[i]));
}

// Reshapes `operand` to [batch, heads, rows, columns], flattening the `batch_sizes` axes into the
// batch. With `keeps_broadcast`, a batch of size 1 is not expanded.
Tensor view_with_heads(const Tensor& operand, IntArrayRef batch_sizes, bool keeps_broadcast) {
  Tensor padded = unsqueeze_to_rank(operand, std::ssize(batch_sizes) + 3);
  const IntArrayRef operand_batch = padded.sizes().slice(0, batch_sizes.size());
  if (operand_batch != batch_sizes && (!keeps_broadcast || product(operand_batch) != 1))
    padded = padded.expand(concat_sizes(batch_sizes, padded.sizes().slice(batch_sizes.size())));
  return padded.dim() == 4   ? padded
         : padded.dim() == 3 ? padded.unsqueeze(0)
                             : padded.flatten(0, -4);
}

// The result's leading sizes. The last of them, if there are any, is the head count.
Dims broadcast_leading_sizes(TensorList operands, bool enable_gqa) {
  const Tensor& query = operands[kQuery];
  Dims result;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].defined() || operands[i].dim() < 2) continue;
    Dims sizes(operands[i].sizes().slice(0, operands[i].dim() - 2));
    if (enable_gqa && (i == kKey || i == kValue)) {
      if (query.dim() < 3 || sizes.empty() || sizes.back() == 0 ||
          query.size(-3) % sizes.back() != 0)
        fail(
            "scaled_dot_product_attention: with enable_gqa, the head count of query must be a "
            "multiple of that of {}: query is {}, {} is {}",
            i == kKey ? "key" : "value", query.spec(), i == kKey ? "key" : "value",
            operands[i].spec());
      sizes.back() = query.size(-3);
    }
    if (!broadcast_with(result, sizes))
      fail("scaled_dot_product_attention: the leading sizes of {} do not broadcast with {}",
           operands[i].spec(), IntArrayRef(result));
  }
  return result;
}

}  // namespace

Tensor scaled_dot_product_attention_impl(const Tensor& query, const Tensor& key,
                                         const Tensor& value, const Tensor& attn_mask,
                                         double dropout_p, bool is_causal,
                                         std::optional<double> scale, bool enable_gqa) {
  if (query.dim() < 2 || key.dim() < 2 || value.dim() < 2)
    fail(
        "scaled_dot_product_attention: the operands must be [..., length, width]: query is {}, key "
        "is {}, value is {}",
        query.spec(), key.spec(), value.spec());
  const Dims leading = broadcast_leading_sizes({query, key, value, attn_mask}, enable_gqa);
  const int64_t head_count = leading.empty() ? 1 : leading.back();
  const IntArrayRef batch = IntArrayRef(leading).slice(0, leading.empty() ? 0 : leading.size() - 1);
  Tensor queries = view_with_heads(query, batch, false);
  Tensor keys = view_with_heads(key, batch, false);
  Tensor values = view_with_heads(value, batch, false);
  if (queries.size(1) != head_count) queries = queries.expand({-1, head_count, -1, -1});
  if (keys.size(1) != values.size(1) || head_count == 0)
    std::tie(keys, values) =
        std::pair(repeat_heads(keys, head_count), repeat_heads(values, head_count));
  const Tensor mask = attn_mask.defined() ? view_with_heads(attn_mask, batch, true) : Tensor();
  const Tensor seed = dropout_p > 0 ? randint(int64_t{1} << 62, {}, query.device()) : Tensor();
  Tensor result =
      call(kAttention, {queries, keys, values, mask, seed},
           AttentionAttrs{is_causal, scale, dropout_p, dropout_p > 0 && mask.requires_grad()});
  return leading.size() == 2 ? result
                             : result.reshape(concat_sizes(leading, result.sizes().slice(2)));
}

}  // namespace rote
