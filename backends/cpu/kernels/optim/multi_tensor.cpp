// Norms and in-place rules over lists of tensors.
#include <algorithm>
#include <cmath>

#include "backends/common/square_sum.h"
#include "backends/cpu/loops/tile.h"
#include "backends/cpu/simd/targets.h"
#include "ops/optim/multi_tensor.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/optim/multi_tensor.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

#include "ops/elementwise/formulas.h"

namespace {

#include "ops/optim/multi_tensor_rules.h"

constexpr Index kChunkSize = 4096;

// Consecutive elements of one tensor, accessed as T. A 16-bit dtype is converted in a buffer.
template <class T>
class Chunk {
 public:
  struct Format {
    Convert widen = nullptr;  // Null if the dtype is T's.
    Convert narrow = nullptr;
  };

  Chunk(void* elements, Index size, Format format)
      : elements_(elements), size_(size), format_(format) {}

  Index size() const { return size_; }

  T* load_values() {
    if (format_.widen == nullptr) return static_cast<T*>(elements_);
    format_.widen({buffer_, 0, 1}, {elements_, 0, 1}, 1, size_);
    return buffer_;
  }

  void store_values() {
    if (format_.narrow != nullptr) format_.narrow({elements_, 0, 1}, {buffer_, 0, 1}, 1, size_);
  }

 private:
  void* elements_;
  Index size_;
  Format format_;
  HWY_ALIGN T buffer_[kChunkSize];
};

// Splits the tensors into chunks by size alone, so results do not depend on the thread count.
template <class T>
class ChunkList {
 public:
  explicit ChunkList(KernelSetup& setup) : element_bytes_(element_size(setup.input(0).dtype())) {
    for (Index i = 0; i < setup.attrs<MultiTensorAttrs>().count; ++i) {
      setup.read_as(i, setup.input(i).densified());
      first_chunks_.push_back(size() + ceil_div(setup.input(i).numel(), kChunkSize));
      element_count_ += setup.input(i).numel();
    }
    setup.count_held_bytes(first_chunks_.size() * sizeof(Index));
    if (const Dtype dtype = setup.input(0).dtype(); dtype != dtype_of<T>())
      format_ = {get_converter(dtype_of<T>(), dtype), get_converter(dtype, dtype_of<T>())};
  }

  Index size() const { return first_chunks_.back(); }
  std::size_t get_tensor_count() const { return first_chunks_.size() - 1; }

  // Calls `visit(chunk, chunk_index)`.
  template <class Visit>
  void for_each_chunk(Cost& cost, const KernelArgs& args, const Visit& visit) const {
    const Index mean_size = element_count_ / std::max<Index>(size(), 1);
    parallel_for(cost, size(), mean_size, [&](Index begin, Index end) {
      auto tensor = std::ranges::upper_bound(first_chunks_, begin) - first_chunks_.begin() - 1;
      for (Index index = begin; index < end; ++index) {
        while (first_chunks_[tensor + 1] <= index) ++tensor;
        const Index offset = (index - first_chunks_[tensor]) * kChunkSize;
        Chunk<T> chunk(args.mutated<std::byte>(tensor) + offset * element_bytes_,
                       std::min(kChunkSize, args.input(tensor).numel() - offset), format_);
        visit(chunk, index);
      }
    });
  }

 private:
  std::vector<Index> first_chunks_ = {0};  // By tensor, followed by the number of chunks.
  Index element_count_ = 0;
  std::size_t element_bytes_;
  Chunk<T>::Format format_;
};

template <class Norm, class T>
double combine_values(const T* values, Index count) {
  Pack<double> total = Norm::get_identity();
  for (Index i = 0; i < count; ++i) total = Norm::Combine::value(total, Pack<double>(values[i]));
  return hn::GetLane(total.raw);
}

template <class Norm, class T>
double reduce_values(const T* values, Index count, double norm_type) {
  const Pack<T> totals = fold_packs<T>(
      0, count, static_cast<T>(Norm::get_identity()),
      [=](auto at)
          ROTE_INLINE_LAMBDA { return Norm::get_term(at.load(values), Pack<T>(norm_type)); },
      [](Pack<T> a, Pack<T> b) ROTE_INLINE_LAMBDA { return Norm::Combine::value(a, b); });
  if constexpr (std::same_as<typename Norm::Combine, add_formula>) {
    return totals.sum();
  } else {
    T lanes[kLanes<T>];
    totals.store(lanes);
    return combine_values<Norm>(lanes, kLanes<T>);
  }
}

// Reduces again in float64 if terms may have left float32's range.
template <class Norm, class T>
double reduce_chunk(Chunk<T>& chunk, double norm_type) {
  const T* values = chunk.load_values();
  const double total = reduce_values<Norm>(values, chunk.size(), norm_type);
  if (std::same_as<T, double> || is_square_sum_in_range<float>(total)) return total;
  HWY_ALIGN double widened[kChunkSize];
  std::copy_n(values, chunk.size(), widened);
  return reduce_values<Norm>(widened, chunk.size(), norm_type);
}

template <class Norm>
double finish_norm(const double* partials, Index count, double norm_type) {
  return hn::GetLane(
      Norm::finish(Pack<double>(combine_values<Norm>(partials, count)), Pack<double>(norm_type))
          .raw);
}

template <class Norm, class T>
Launch prepare_norm(KernelSetup& setup, std::string_view name) {
  static Cost cost(name, dtype_of<T>());
  ChunkList<T> chunks(setup);
  setup.reserve_workspace(chunks.size() * sizeof(double));
  return [chunks = std::move(chunks)](const KernelArgs& args) {
    const double norm_type = args.attrs<MultiTensorAttrs>().value;
    auto* partials = args.workspace<double>();
    chunks.for_each_chunk(cost, args, [&](Chunk<T>& chunk, Index index) {
      partials[index] = reduce_chunk<Norm>(chunk, norm_type);
    });
    *args.out<T>() = static_cast<T>(finish_norm<Norm>(partials, chunks.size(), norm_type));
  };
}

template <class T>
Launch select_norm(KernelSetup& setup) {
  const double norm_type = setup.attrs<MultiTensorAttrs>().value;
#define ROTE_SELECT(name, condition) \
  if (condition) return prepare_norm<name, T>(setup, #name);
  ROTE_NORMS(ROTE_SELECT, norm_type)
#undef ROTE_SELECT
}

template <class Rule, class T>
void apply_rule(Chunk<T>& chunk, T coefficient) {
  T* values = chunk.load_values();
  for_each_pack<T>(chunk.size(), [=](auto at) ROTE_INLINE_LAMBDA {
    at.store(values, Rule::apply(at.load(values), Pack<T>(coefficient)));
  });
  chunk.store_values();
}

// x - x is 0 for a finite x, and NaN otherwise.
template <class T>
bool is_finite(Chunk<T>& chunk) {
  const T* values = chunk.load_values();
  return sum_over<T>(chunk.size(), [=](auto at) ROTE_INLINE_LAMBDA {
           const Pack<T> x = at.load(values);
           return x - x;  // NOLINT(misc-redundant-expression)
         }) == 0;
}

template <class Rule, class T>
void run_in_place(Cost& cost, const ChunkList<T>& chunks, const KernelArgs& args) {
  const std::size_t scalar_index = chunks.get_tensor_count();
  const Pack<T> coefficients =
      Rule::get_coefficient(Pack<T>(args.attrs<MultiTensorAttrs>().value),
                            Pack<T>(Rule::kReadsNorm ? *args.in<T>(scalar_index) : T()));
  const T coefficient = hn::GetLane(coefficients.raw);
  const bool is_identity = Rule::is_identity(coefficients);
  if (is_identity && !Rule::kChecksFinite) return;
  std::atomic<bool> found_non_finite = false;
  chunks.for_each_chunk(cost, args, [&](Chunk<T>& chunk, Index) {
    if (!is_identity) apply_rule<Rule>(chunk, coefficient);
    if (Rule::kChecksFinite && !is_finite(chunk)) found_non_finite = true;
  });
  if (found_non_finite) *args.mutated<bool>(scalar_index) = true;
}

template <class Rule, class T>
Launch prepare_in_place(KernelSetup& setup, std::string_view op) {
  static Cost cost(op, dtype_of<T>());
  ChunkList<T> chunks(setup);
  if (const std::size_t i = chunks.get_tensor_count(); Rule::kReadsNorm)
    setup.read_as(i, contiguous_as(setup.input(i), dtype_of<T>()));
  return [chunks = std::move(chunks)](const KernelArgs& args) {
    run_in_place<Rule>(cost, chunks, args);
  };
}

// Calls `prepare(setup, T{})`, where T is the opmath type of the tensors.
template <class Prepare>
void attach_list_kernel(std::string_view op, Prepare prepare) {
  const auto prepare_for_dtype = [=](KernelSetup& setup) {
    return setup.input(0).dtype() == kFloat64 ? prepare(setup, double{}) : prepare(setup, float{});
  };
  attach(op, {.name = "multi-tensor",
              .dtypes = kFloatingDtypes,
              .prepare = prepare_for_dtype,
              .priority = kGeneralPriority});
}

void attach_kernels() {
  attach_list_kernel("total_norm",
                     []<class T>(KernelSetup& setup, T) { return select_norm<T>(setup); });
#define ROTE_ATTACH(name)                                        \
  attach_list_kernel(#name, []<class T>(KernelSetup& setup, T) { \
    return prepare_in_place<name##_rule, T>(setup, #name);       \
  });
  ROTE_IN_PLACE_RULES(ROTE_ATTACH)
#undef ROTE_ATTACH
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif
