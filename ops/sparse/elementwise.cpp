// Element-wise ops and sums on sparse tensors.
#include "ops/sparse/merge.h"
#include "runtime/tensor/storage.h"

namespace rote::sparse {
namespace {

// clang-format off
constexpr std::string_view kZeroPreservingOps[] = {
    "positive", "neg", "abs", "sign", "square", "deg2rad", "rad2deg", "floor", "ceil", "trunc", "round", "round_away", "frac",
    "isnan", "isinf", "isposinf", "isneginf", "signbit", "sqrt", "cbrt", "expm1", "log1p", "erf", "erfinv", "sin", "tan", "sinh",
    "tanh", "asin", "atan", "asinh", "atanh", "relu", "relu6", "selu", "silu", "mish", "softsign", "hardswish", "gelu", "gelu_tanh",
    "copy",
    // These map zero to zero for most values of their other operands.
    "pow", "leaky_relu", "elu", "hardtanh", "clamp", "clamp_min", "clamp_max", "maximum", "minimum", "nan_to_num", "ne", "lt", "gt",
    "floor_divide", "trunc_divide", "remainder", "fmod", "smooth_l1"};
// clang-format on

bool is_sparse(const Operand& operand) { return operand->is_sparse(); }

bool has_result_sizes(const SparseCall& call, const Operand& operand) {
  return operand->sizes() == call.sizes;
}

// Calls the op on `values` as input `chosen`, with each other input replaced by `others(input)`.
template <class Others>
Tensor call_on_values(const SparseCall& call, std::size_t chosen, const Tensor& values,
                      const Others& others) {
  std::vector<Tensor> operands;
  for (const Operand& input : call.inputs)
    operands.push_back(operands.size() == chosen ? values : others(*input));
  return rote::call(call.op, std::vector<Operand>(operands.begin(), operands.end()), call.attrs);
}

// Applies the op to the stored values, or returns undefined if it does not map zero to zero. All
// inputs but `chosen` must be scalars.
Tensor map_values(const SparseCall& call, std::size_t chosen) {
  const Tensor& self = *call.inputs[chosen];
  if (call.inputs.size() > 1 &&
      call_on_values(call, chosen, self.new_zeros(1), [](const Tensor& x) {
        return x.detach();
      }).item<bool>())
    return {};
  return make_sparse_tensor(get_pattern(self),
                            call_on_values(call, chosen, get_values(self), std::identity()));
}

void register_map_kernel(std::string_view op) {
  const auto choice = [](const StorageInference& storage) -> PartialStorage {
    for (std::size_t i = 1; i < storage.input_count(); ++i) {
      if (storage.kind(i) == OperandKind::Dimensioned) return std::nullopt;
    }
    return *storage.input(0);
  };
  // Falls back to dense if another operand requires grad, because the implicit zeros contribute to
  // it.
  register_sparse_kernel(op, choice, [](const SparseCall& call) {
    return std::ranges::any_of(call.inputs.slice(1),
                               [](const Operand& other) { return other->requires_grad(); })
               ? Tensor()
               : map_values(call, 0);
  });
}

// Multiplication and division. The result has the pattern of the first sparse operand.
Tensor scale_values(const SparseCall& call) {
  const std::size_t chosen = is_sparse(call.inputs[0]) ? 0 : 1;
  const Operand& other = call.inputs[1 - chosen];
  if (other->dim() == 0) return map_values(call, chosen);
  if (!has_result_sizes(call, call.inputs[chosen]) ||
      (is_sparse(other) && !has_result_sizes(call, other)))
    return {};
  const PatternPtr& pattern = get_pattern(*call.inputs[chosen]);
  return make_sparse_tensor(
      pattern, call_on_values(call, chosen, get_values(*call.inputs[chosen]), [&](Tensor factor) {
        while (factor.dim() < std::ssize(call.sizes)) factor = factor.unsqueeze(0);
        return gather_at_pattern(factor, pattern);
      }));
}

Tensor merge_terms(const SparseCall& call, TensorList terms) {
  std::vector<PatternPtr> patterns;
  std::vector<Tensor> values;
  for (const Tensor& term : terms) {
    patterns.push_back(get_pattern(term));
    values.push_back(get_values(term).to(call.dtype));
  }
  if (std::ranges::count(patterns, patterns[0]) == std::ssize(patterns))
    return make_sparse_tensor(patterns[0], add_n(values));
  if (const auto all = merge_on_host(patterns))
    return make_sparse_tensor(all->pattern, weighted_rows(all->members, {}, cat(values)));
  std::vector<Tensor> keys(patterns.size());
  std::ranges::transform(patterns, keys.begin(), &Pattern::keys);
  return coalesce_entries(call.storage, call.sizes, cat(keys), cat(values));
}

// Whether the sum can accumulate in place into a dense `term`, which must be the output or a
// temporary.
bool can_accumulate(const SparseCall& call, const Tensor& term) {
  const auto is_donatable = [&](const Operand& input) {
    return &*input == &term && input.is_temporary();
  };
  return term.sizes() == call.sizes && term.dtype() == call.dtype && term.is_contiguous() &&
         (term.is_same(call.target) ||
          (std::ranges::any_of(call.inputs, is_donatable) && !term.requires_grad() &&
           detail::is_sole_owner(term.get())));
}

Tensor sum_terms(const SparseCall& call, ArrayRef<Operand> terms) {
  std::vector<Tensor> sparse_terms;
  std::vector<const Tensor*> dense_terms;
  for (const Operand& term : terms) {
    if (!is_sparse(term)) dense_terms.push_back(&*term);
    else if (has_result_sizes(call, term)) sparse_terms.push_back(*term);
    else return {};
  }
  if (call.storage != StorageType::Dense) return merge_terms(call, sparse_terms);
  Tensor total;
  if (dense_terms.size() == 1 && can_accumulate(call, *dense_terms[0])) {
    total = *dense_terms[0];
  } else {
    const TensorSpec spec(call.dtype, sparse_terms[0].device(), call.sizes);
    check_fits_in_memory(&spec);
    total = empty(spec).zero_();
    for (const Tensor* term : dense_terms) total.add_(*term);
  }
  for (const Tensor& term : sparse_terms) add_into(total, term);
  return total;
}

PartialStorage common_storage(const StorageInference& storage, std::size_t terms) {
  for (std::size_t i = 1; i < terms; ++i) {
    if (*storage.input(i) != *storage.input(0)) return StorageType::Dense;
  }
  return *storage.input(0);
}

// Registers `op` as the sum of the first operand and `transform` applied to the second.
void register_sum_kernel(std::string_view op,
                         const std::function<Tensor(const SparseCall&, const Tensor&)>& transform) {
  const auto choice = [](const StorageInference& storage) {
    return storage.kind(2) == OperandKind::Dimensioned ? std::nullopt : common_storage(storage, 2);
  };
  register_sparse_kernel(op, choice, [=](const SparseCall& call) {
    return sum_terms(call, {call.inputs[0], transform(call, call.inputs[1]->to(call.dtype))});
  });
}

// sum or mean over dimensions. The result is dense.
Tensor reduce_along_dims(const SparseCall& call) {
  const Tensor& self = *call.inputs[0];
  const auto& attrs = call.attrs.as<ReduceAttrs>();
  const std::uint64_t axes = attrs.axes(self.dim());
  const Tensor values =
      get_values(self).to(attrs.dtype.value_or(self.dtype())).to(get_opmath_dtype(call.dtype));
  const Pattern& pattern = *get_pattern(self);
  const bool is_csr = self.storage_type() == StorageType::Csr;
  Tensor total;
  if (is_csr ? axes == 3 : (axes & 1U) != 0) {
    total = is_csr ? values.sum() : values.sum(attrs.dim);
  } else {
    const Tensor parts = is_csr ? values : values.sum(attrs.dim);
    const int64_t kept = axes == 1 ? 1 : 0;
    total = parts.new_zeros(concat_sizes(self.size(kept), parts.sizes().slice(1)))
                .index_add_(0, kept == 1 ? pattern.indices : pattern.rows(), parts);
  }
  if (call.op.name() == "mean")
    total = total / (self.numel() / std::max<int64_t>(total.numel(), 1));
  return total.reshape(call.sizes).to(call.dtype);
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const std::string_view op : kZeroPreservingOps) register_map_kernel(op);
  register_sparse_kernel(
      "mul",
      [](const StorageInference& storage) {
        return *storage.input(*storage.input(0) == StorageType::Dense ? 1 : 0);
      },
      scale_values);
  register_sparse_kernel(
      "div",
      [](const StorageInference& storage) {
        return *storage.input(1) == StorageType::Dense ? *storage.input(0) : std::nullopt;
      },
      scale_values);
  register_sparse_kernel(
      "add_n",
      [](const StorageInference& storage) {
        return common_storage(storage, storage.input_count());
      },
      [](const SparseCall& call) { return sum_terms(call, call.inputs); });
  register_sparse_kernel(
      "add", [](const StorageInference& storage) { return common_storage(storage, 2); },
      [](const SparseCall& call) { return sum_terms(call, call.inputs); });
  register_sum_kernel("sub", [](const SparseCall&, const Tensor& other) { return -other; });
  register_sum_kernel("add_scaled", [](const SparseCall& call, const Tensor& other) {
    return other * *call.inputs[2];
  });
  for (const char* op : {"sum", "mean"})
    register_sparse_kernel(
        op, [](const StorageInference&) { return StorageType::Dense; }, reduce_along_dims);
  return true;
}();

}  // namespace
}  // namespace rote::sparse
