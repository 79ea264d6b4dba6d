// Attention, one block of queries at a time. The backward pass recomputes the scores. Scores have
// one row per key, so that softmax is vectorized across queries and only the queries are
// transposed.
#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/nn/attention.cpp"
#include <hwy/foreach_target.h>

#include <bit>

#include "backends/common/dropout.h"
#include "backends/cpu/kernels/linalg/gemm.h"
#include "backends/cpu/simd/softmax-inl.h"
#include "ops/nn/attention.h"
#include "ops/tensor/dropout.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

using namespace attention;

constexpr Index kQueryBlock = 48;

// The strides of a [batch, heads, length, width] operand whose rows are contiguous.
struct HeadStrides {
  Index count = 0;
  Index batch_stride = 0;
  Index head_stride = 0;
  Index row_stride = 0;

  HeadStrides() = default;
  explicit HeadStrides(const TensorSpec& spec)
      : count(spec.size(1)),
        batch_stride(spec.stride(0)),
        head_stride(spec.stride(1)),
        row_stride(spec.stride(2)) {}

  template <class T>
  Matrix<T> get_matrix(T* data, Index head) const {
    return {data + head / count * batch_stride + head % count * head_stride, row_stride, 1};
  }
};

TensorSpec with_contiguous_rows(const TensorSpec& spec) {
  return spec.dtype() == get_opmath_dtype(spec.dtype()) && spec.stride(3) == 1
             ? spec
             : make_opmath_contiguous(spec);
}

// The scores of as many queries as a pack has lanes.
template <class T>
struct Columns {
  T* data;
  Index stride;
  Index keys;

  HWY_INLINE Pack<T> operator[](Index key) const { return Pack<T>::load(data + key * stride); }
  HWY_INLINE void set(Index key, Pack<T> values) const { values.store(data + key * stride); }
};

// Folds in blocks of kRun keys, to bound the rounding error of a long sum.
template <class T, class Term, class Combine>
HWY_INLINE Pack<T> fold_keys(Index keys, T neutral, Term term, Combine combine) {
  constexpr Index kRun = 256;
  Pack<T> total = neutral;
  for (Index first = 0; first < keys; first += kRun) {
    const auto term_at = [=](auto at) ROTE_INLINE_LAMBDA {
      return term(first + (at.offset >> std::countr_zero<std::size_t>(kLanes<T>)));
    };
    total = combine(total, fold_packs<T>(0, std::min(kRun, keys - first) * kLanes<T>, neutral,
                                         term_at, combine));
  }
  return total;
}

template <class T, class Term>
HWY_INLINE Pack<T> sum_over_keys(Index keys, Term term) {
  return fold_keys<T>(keys, 0, term, [](Pack<T> a, Pack<T> b) ROTE_INLINE_LAMBDA { return a + b; });
}

// Lane i attends only to the keys up to `last_visible` + i. Returns the log-sum-exp of the scores.
template <class T>
Pack<T> softmax_columns(Columns<T> scores, Index last_visible) {
  const Index keys = std::min(scores.keys, last_visible + kLanes<T>);
  for (Index key = last_visible + 1; key < keys; ++key) {
    const Mask<T> is_masked = {hn::FirstN(hn::ScalableTag<T>(), key - last_visible)};
    scores.set(key, select(is_masked, -kInfinity<T>, scores[key]));
  }
  Pack<T> largest = fold_keys<T>(
      keys, -kInfinity<T>, [=](Index key) ROTE_INLINE_LAMBDA { return scores[key]; },
      [](Pack<T> a, Pack<T> b) ROTE_INLINE_LAMBDA { return fast_max(a, b); });
  largest = select(largest == -kInfinity<T>, Pack<T>(0), largest);
  const Pack<T> sum = sum_over_keys<T>(keys, [=](Index key) ROTE_INLINE_LAMBDA {
    const Pack<T> weight = exp(scores[key] - largest);
    scores.set(key, weight);
    return weight;
  });
  const Pack<T> inverse = select(sum == 0, Pack<T>(0), 1 / sum);
  for (Index key = 0; key < keys; ++key) scores.set(key, scores[key] * inverse);
  for (Index key = keys; key < scores.keys; ++key) scores.set(key, 0);
  return select(sum == 0, Pack<T>(kInfinity<T>), largest + log(sum));
}

template <class T>
void softmax_backward_columns(Columns<T> grad, Columns<T> weights) {
  const Pack<T> expected = sum_over_keys<T>(
      grad.keys, [=](Index key) ROTE_INLINE_LAMBDA { return grad[key] * weights[key]; });
  for (Index key = 0; key < grad.keys; ++key) grad.set(key, weights[key] * (grad[key] - expected));
}

template <class T>
class Attention {
 protected:
  explicit Attention(KernelSetup& setup)
      : heads_(setup.input(0).size(0) * setup.input(0).size(1)),
        queries_(setup.input(0).size(2)),
        keys_(setup.input(1).size(2)),
        width_(setup.input(0).size(3)),
        value_width_(setup.input(2).size(3)),
        group_size_(get_group_size(setup)),
        has_few_queries_(queries_ <= kLanes<T> / 2),
        head_count_(setup.input(0).size(1)) {
    if (setup.has_input(kMask)) {
      const TensorSpec& mask = setup.input(kMask);
      const bool is_usable = mask.dtype() == kBool || mask.dtype() == dtype_of<T>();
      setup.read_as(kMask, is_usable ? mask : contiguous_as(mask, dtype_of<T>()));
      mask_strides_ = get_mask_strides(setup.input_as_read(kMask));
    }
    for (std::size_t i = 0; i < setup.input_count(); ++i) {
      if (i == kMask || i == kSeed) continue;
      // The backward kernel does not read the forward op's outputs.
      if (i >= inputs_.size()) {
        setup.read_as(i, setup.input(i));
        continue;
      }
      const TensorSpec spec = with_contiguous_rows(setup.input(i));
      setup.read_as(i, spec);
      inputs_[i] = HeadStrides(spec);
    }
    for (std::size_t o = 0; o < outputs_.size() && setup.output(o).rank() == 4; ++o) {
      const TensorSpec spec = with_contiguous_rows(setup.output(o));
      setup.write_as(o, spec);
      outputs_[o] = HeadStrides(spec);
    }
  }

  struct Block {
    Index first;
    Index rows;
    Index keys;  // The number of keys visible to at least one query of the block.
    bool is_causal;
    T scale;
  };

  Block get_block(const KernelArgs& args, Index first) const {
    const auto& attrs = args.attrs<AttentionAttrs>();
    const Index rows = std::min(kQueryBlock, queries_ - first);
    return {first, rows, attrs.is_causal ? std::min(keys_, first + rows) : keys_, attrs.is_causal,
            static_cast<T>(get_scale(attrs, width_))};
  }

  // `head` is a query head index.
  Matrix<const T> input(const KernelArgs& args, std::size_t i, Index head) const {
    return inputs_[i].get_matrix(args.in<T>(i),
                                 i == kKey || i == kValue ? head / group_size_ : head);
  }
  Matrix<T> output(const KernelArgs& args, std::size_t o, Index head) const {
    return outputs_[o].get_matrix(args.out<T>(o), o == kQuery ? head : head / group_size_);
  }

  void compute_weights(const KernelArgs& args, Index head, const Block& block, Matrix<T> weights,
                       T* log_sums = nullptr) const {
    gemm(Gemm<T>{block.keys,
                 block.rows,
                 width_,
                 input(args, 1, head),
                 input(args, 0, head).from(block.first, 0).transposed(),
                 weights,
                 {},
                 block.scale});
    if (args.in<void>(kMask) != nullptr) {
      if (args.input(kMask).dtype() == kBool) apply_mask<std::uint8_t>(args, head, block, weights);
      else apply_mask<T>(args, head, block, weights);
    }
    if (has_few_queries_) {
      for (Index row = 0; row < block.rows; ++row) {
        T* scores = &weights(0, row);
        const Index visible_keys = block.is_causal ? std::min(block.keys, row + 1) : block.keys;
        if (std::all_of(scores, scores + visible_keys,
                        [](T score) { return score == -kInfinity<T>; })) {
          if (log_sums != nullptr) log_sums[row] = kInfinity<T>;
          clear(scores, block.keys);
          continue;
        }
        const auto [largest, sum] = softmax_row(scores, scores, visible_keys);
        if (log_sums != nullptr) log_sums[row] = largest + std::log(static_cast<T>(sum));
        clear(scores + visible_keys, block.keys - visible_keys);
      }
      return;
    }
    for_each_pack<T>(block.rows, [&](auto at) ROTE_INLINE_LAMBDA {
      const Pack<T> log_sum =
          softmax_columns(columns(weights, block, at.offset),
                          block.is_causal ? block.first + at.offset : block.keys);
      if (log_sums != nullptr) at.store(log_sums + block.first, log_sum);
    });
  }

  // Calls `visit(key, row)` for each score of the block, in the order of their addresses.
  template <class Visit>
  HWY_INLINE void for_each_score(const Block& block, const Visit& visit) const {
    for (Index outer = 0; outer < (has_few_queries_ ? block.rows : block.keys); ++outer) {
      if (has_few_queries_) {
        for (Index key = 0; key < block.keys; ++key) visit(key, outer);
      } else {
        for (Index row = 0; row < block.rows; ++row) visit(outer, row);
      }
    }
  }

  template <class Element>
  void apply_mask(const KernelArgs& args, Index head, const Block& block, Matrix<T> scores) const {
    const auto [sample_stride, head_stride, row_stride, key_stride] = mask_strides_;
    const Element* mask = args.in<Element>(kMask) + head / head_count_ * sample_stride +
                          head % head_count_ * head_stride + block.first * row_stride;
    for_each_score(block, [=](Index key, Index row) ROTE_INLINE_LAMBDA {
      const Element value = mask[row * row_stride + key * key_stride];
      if constexpr (std::is_integral_v<Element>)
        scores(key, row) = value != 0 ? scores(key, row) : -kInfinity<T>;
      else scores(key, row) += value;
    });
  }

  static bool has_dropout(const KernelArgs& args) {
    return args.attrs<AttentionAttrs>().dropout_p > 0;
  }

  // Fills `factors` with the dropout multiplier of each weight.
  HWY_FLATTEN void sample_dropout_factors(const KernelArgs& args, Index head, const Block& block,
                                          Matrix<T> factors) const {
    constexpr int kPerBlock = distributions::Keep::kPerBlock;
    const double p = args.attrs<AttentionAttrs>().dropout_p;
    const distributions::Keep keep = {{static_cast<std::uint64_t>(*args.in<Index>(kSeed)), 0},
                                      static_cast<float>(p)};
    const auto scale = static_cast<T>(get_dropout_scale(p));
    const Index first_row = head * queries_ + block.first;
    for (Index key = 0; key < block.keys; key += kPerBlock) {
      T sampled[kPerBlock][kQueryBlock];
      for (Index row = 0; row < block.rows; ++row) {
        const distributions::RandomBits bits = keep.stream.block(
            distributions::get_score_block(first_row + row, keys_, key / kPerBlock));
#pragma GCC unroll 4
        for (int j = 0; j < kPerBlock; ++j) sampled[j][row] = keep.is_kept(bits, j) ? scale : 0;
      }
      for (Index j = 0; j < std::min<Index>(kPerBlock, block.keys - key); ++j) {
        for (Index row = 0; row < block.rows; ++row) factors(key + j, row) = sampled[j][row];
      }
    }
  }

  void multiply_scores(const Block& block, Matrix<T> out, Matrix<T> a, Matrix<T> b) const {
    for_each_score(block, [=](Index key, Index row)
                              ROTE_INLINE_LAMBDA { out(key, row) = a(key, row) * b(key, row); });
  }

  Index score_count() const {
    return round_up_to_lanes<T>(keys_) * round_up_to_lanes<T>(std::min(kQueryBlock, queries_));
  }
  Matrix<T> view_scores(T* memory) const {
    if (has_few_queries_) return {memory, 1, round_up_to_lanes<T>(keys_)};
    return {memory, round_up_to_lanes<T>(std::min(kQueryBlock, queries_)), 1};
  }

  static Columns<T> columns(Matrix<T> scores, const Block& block, Index first) {
    return {scores.data + first, scores.row_stride, block.keys};
  }

  Index heads_;
  Index queries_;
  Index keys_;
  Index width_;
  Index value_width_;
  Index group_size_;
  bool has_few_queries_;  // Too few to fill a pack, so each query's scores are contiguous.

 private:
  Index head_count_;  // Heads per sample.
  std::array<Index, 4> mask_strides_ = {};
  std::array<HeadStrides, kGrad + 1> inputs_;
  std::array<HeadStrides, 3> outputs_;
};

template <class T>
class Forward : Attention<T> {
 public:
  explicit Forward(KernelSetup& setup) : Attention<T>(setup) {}

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("attention", dtype_of<T>());
    const Index blocks = ceil_div(this->queries_, kQueryBlock);
    const Index units = gemm_units(std::min(kQueryBlock, this->queries_), this->keys_,
                                   this->width_ + this->value_width_);
    parallel_for(cost, this->heads_ * blocks, units, [&](Index begin, Index end) {
      const detail::Scratch<T> scratch((this->has_dropout(args) ? 2 : 1) * this->score_count());
      const Matrix<T> weights = this->view_scores(scratch.data());
      for (Index task = begin; task < end; ++task) {
        const Index head = task / blocks;
        const auto block = this->get_block(args, task % blocks * kQueryBlock);
        this->compute_weights(args, head, block, weights, args.out<T>(1) + head * this->queries_);
        if (this->has_dropout(args)) {
          const Matrix<T> factors = this->view_scores(scratch.data() + this->score_count());
          this->sample_dropout_factors(args, head, block, factors);
          this->multiply_scores(block, weights, weights, factors);
        }
        gemm(Gemm<T>{block.rows, this->value_width_, block.keys, weights.transposed(),
                     this->input(args, 2, head), this->output(args, 0, head).from(block.first, 0)});
      }
    });
  }
};

template <class T>
class Gradients : Attention<T> {
 public:
  explicit Gradients(KernelSetup& setup) : Attention<T>(setup) {}

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("attention_backward", dtype_of<T>());
    const Index group_size = this->group_size_;
    const Index units = gemm_units(this->queries_, this->keys_, this->width_ + this->value_width_);
    parallel_for(cost, this->heads_ / group_size, group_size * units, [&](Index begin, Index end) {
      const detail::Scratch<T> scratch((this->has_dropout(args) ? 3 : 2) * this->score_count());
      for (Index head = begin * group_size; head < end * group_size; ++head)
        run_head(args, head, scratch.data());
    });
  }

 private:
  void store_grad_scores(const KernelArgs& args, Index head, const auto& block,
                         Matrix<T> grad_scores) const {
    T* out = args.out<T>(kGradScores) + (head * this->queries_ + block.first) * this->keys_;
    clear(out, block.rows * this->keys_);
    this->for_each_score(block, [&](Index key, Index row) ROTE_INLINE_LAMBDA {
      out[row * this->keys_ + key] = grad_scores(key, row);
    });
  }

  void run_head(const KernelArgs& args, Index head, T* scratch) const {
    const Index width = this->width_;
    const Index value_width = this->value_width_;
    const Matrix<T> weights = this->view_scores(scratch);
    const Matrix<T> grad_scores = this->view_scores(scratch + this->score_count());
    const Matrix<T> grad_key = this->output(args, 1, head);
    const Matrix<T> grad_value = this->output(args, 2, head);
    // The last block attends to the most keys, so it runs first and the others accumulate into its
    // result.
    const Index last = (ceil_div(this->queries_, kQueryBlock) - 1) * kQueryBlock;
    const bool starts_group = head % this->group_size_ == 0;
    for (Index key = last < 0 ? 0 : this->get_block(args, last).keys;
         starts_group && key < this->keys_; ++key) {
      clear(&grad_key(key, 0), width);
      clear(&grad_value(key, 0), value_width);
    }
    for (Index first = last; first >= 0; first -= kQueryBlock) {
      const auto block = this->get_block(args, first);
      const auto get_addend = [&](Matrix<T> sums) {
        return first == last && starts_group ? Matrix<T>() : sums;
      };
      const Matrix<const T> grad = this->input(args, kGrad, head).from(first, 0);
      this->compute_weights(args, head, block, weights);
      gemm(Gemm<T>{block.keys, block.rows, value_width, this->input(args, 2, head),
                   grad.transposed(), grad_scores});
      Matrix<T> kept_weights = weights;
      if (this->has_dropout(args)) {
        kept_weights = this->view_scores(scratch + 2 * this->score_count());
        this->sample_dropout_factors(args, head, block, kept_weights);
        this->multiply_scores(block, grad_scores, grad_scores, kept_weights);
        this->multiply_scores(block, kept_weights, weights, kept_weights);
      }
      gemm(Gemm<T>{block.keys, value_width, block.rows, kept_weights, grad, grad_value,
                   get_addend(grad_value)});
      if (this->has_few_queries_) {
        for (Index row = 0; row < block.rows; ++row)
          softmax_backward_row(&grad_scores(0, row), &grad_scores(0, row), &weights(0, row),
                               block.keys);
      } else {
        for (Index row = 0; row < block.rows; row += kLanes<T>)
          softmax_backward_columns(this->columns(grad_scores, block, row),
                                   this->columns(weights, block, row));
      }
      if (args.output_count() > kGradScores) store_grad_scores(args, head, block, grad_scores);
      gemm(Gemm<T>{block.rows,
                   width,
                   block.keys,
                   grad_scores.transposed(),
                   this->input(args, 1, head),
                   this->output(args, 0, head).from(first, 0),
                   {},
                   block.scale});
      gemm(Gemm<T>{block.keys, width, block.rows, grad_scores,
                   this->input(args, 0, head).from(first, 0), grad_key, get_addend(grad_key),
                   block.scale});
    }
  }
};

void attach_kernels() {
  attach_floating<Forward>("attention", "blocks");
  attach_floating<Gradients>("attention_backward", "blocks");
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif
