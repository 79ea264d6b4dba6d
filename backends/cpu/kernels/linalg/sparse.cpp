// The two sparse matmul kernels: SpMM (`weighted_rows`) and SDDMM (`sampled_products`).
#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/linalg/sparse.cpp"
#include <hwy/foreach_target.h>

#include <ranges>

#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

[[noreturn]] HWY_NOINLINE void throw_out_of_range(Index index, Index position, Index bound) {
  fail<IndexError>("index {} at position {} is out of range for a size of {}", index, position,
                   bound);
}

void check_index_bounds(const Index* indices, Index begin, Index end, Index bound) {
  std::uint64_t largest = 0;
  for (Index i = begin; i < end; ++i)
    largest = std::max(largest, static_cast<std::uint64_t>(indices[i]));
  for (Index i = begin; largest >= static_cast<std::uint64_t>(bound) && i < end; ++i) {
    if (indices[i] < 0 || indices[i] >= bound) throw_out_of_range(indices[i], i, bound);
  }
}

template <class T>
class WeightedRows {
 public:
  explicit WeightedRows(const KernelArgs& args)
      : dense_(args.in<T>(0)),
        weights_(args.in<T>(1)),
        pointers_(args.in<Index>(2)),
        indices_(args.in<Index>(3)),
        out_(args.out<T>()),
        height_(args.input(0).spec().size(0)),
        width_(args.input(0).spec().size(1)),
        row_count_(args.output().spec().size(0)),
        entry_count_(args.input(3).numel()) {}

  // Work is partitioned by rows plus entries, since a few rows may hold most of the entries.
  void run() const {
    static constinit Cost cost("weighted_rows", dtype_of<T>());
    bool is_monotonic = pointers_[0] >= 0 && pointers_[row_count_] <= entry_count_;
    for (Index r = 0; r < row_count_; ++r) is_monotonic &= pointers_[r] <= pointers_[r + 1];
    if (!is_monotonic)
      fail("row pointers must be non-decreasing and within [0, {}], the number of indices",
           entry_count_);
    const auto find_first_row = [&](Index work) {
      return *std::ranges::partition_point(std::views::iota(Index{0}, row_count_),
                                           [&](Index r) { return pointers_[r] + r < work; });
    };
    parallel_for(cost, entry_count_ + row_count_, width_ + 4, [&](Index begin, Index end) {
      run_rows(find_first_row(begin), find_first_row(end));
    });
  }

 private:
  static constexpr Index kPrefetchDistance = 16;
  static constexpr Index kSegmentLength = 32;
  static constexpr Index kMaxRowLength = 1024;
  static constexpr Index kRowsPerBoundsCheck = 64;

  HWY_FLATTEN void run_rows(Index first, Index last) const {
    if (width_ == 1) return run_single_column(first, last);
    const WeightedRows self = *this;
    for (Index r = first; r < last; ++r) {
      if ((r - first) % kRowsPerBoundsCheck == 0)
        check_index_bounds(indices_, pointers_[r],
                           pointers_[std::min(r + kRowsPerBoundsCheck, last)], height_);
      if (pointers_[r + 1] - pointers_[r] > kMaxRowLength) [[unlikely]]
        run_long_row(out_ + r * width_, pointers_[r], pointers_[r + 1]);
      else self.run_row(out_ + r * width_, pointers_[r], pointers_[r + 1]);
    }
  }

  HWY_INLINE T weight(Index j) const { return weights_ != nullptr ? weights_[j] : 1; }

  // Sums short segments in T, and the segment sums in 64 bits.
  HWY_INLINE void run_single_column(Index first, Index last) const {
    const WeightedRows self = *this;
    const auto sum_segment = [&](Index begin, Index end) ROTE_INLINE_LAMBDA {
      Wrapping<T> sum = 0;
      for (Index j = begin; j < end; ++j) {
        const Index row = self.indices_[j];
        if (static_cast<std::uint64_t>(row) >= static_cast<std::uint64_t>(self.height_))
            [[unlikely]]
          throw_out_of_range(row, j, self.height_);
        sum +=
            static_cast<Wrapping<T>>(self.weight(j)) * static_cast<Wrapping<T>>(self.dense_[row]);
      }
      return sum;
    };
    for (Index r = first; r < last; ++r) {
      const auto [begin, end] = std::pair(self.pointers_[r], self.pointers_[r + 1]);
      if (end - begin <= kSegmentLength) {
        self.out_[r] = static_cast<T>(sum_segment(begin, end));
        continue;
      }
      Wrapping<Wide<T>> sum = 0;
      for (Index j = begin; j < end; j += kSegmentLength)
        sum += sum_segment(j, std::min(j + kSegmentLength, end));
      self.out_[r] = static_cast<T>(sum);
    }
  }

  // Sums parts of the row in T, and the parts' sums in 64 bits.
  HWY_NOINLINE void run_long_row(T* out, Index begin, Index end) const {
    const detail::Scratch<Wrapping<Wide<T>>> totals(width_);
    std::fill_n(totals.data(), width_, 0);
    for (Index j = begin; j < end; j += kMaxRowLength) {
      run_row(out, j, std::min(j + kMaxRowLength, end));
      for (Index c = 0; c < width_; ++c) totals[c] += out[c];
    }
    for (Index c = 0; c < width_; ++c) out[c] = static_cast<T>(totals[c]);
  }

  HWY_INLINE void run_row(T* out, Index begin, Index end) const {
    Index column = 0;
    for (; column + 4 * kLanes<T> <= width_; column += 4 * kLanes<T>)
      accumulate_columns<4, true>(column, out, begin, end);
    const Index rest = width_ - column;
    if (rest > 3 * kLanes<T>) accumulate_columns<4, false>(column, out, begin, end);
    else if (rest > 2 * kLanes<T>) accumulate_columns<3, false>(column, out, begin, end);
    else if (rest > kLanes<T>) accumulate_columns<2, false>(column, out, begin, end);
    else if (rest > 0) accumulate_columns<1, false>(column, out, begin, end);
  }

  // Unless `IsFull`, the last pack is partial and ends at the end of the row.
  template <Index Packs, bool IsFull>
  HWY_INLINE void accumulate_columns(Index column, T* out, Index begin, Index end) const {
    const PackOffset<T, true> at = {column};
    const Index tail = column + (Packs - 1) * kLanes<T>;
    const PackOffset<T, IsFull> last = {tail, width_ - tail};
    Pack<T> sums[Packs];
    for (Index j = begin; j < end; ++j) {
      // The prefetched index may not be bounds-checked yet, so its address is computed as an
      // integer.
      const std::uintptr_t prefetch_address =
          reinterpret_cast<std::uintptr_t>(dense_ + at.offset) +
          static_cast<std::uintptr_t>(indices_[std::min(j + kPrefetchDistance, entry_count_ - 1)]) *
              width_ * sizeof(T);
      const T* row = dense_ + indices_[j] * width_;
      const Pack<T> factor = weight(j);
#pragma GCC unroll 4
      for (Index p = 0; p < Packs; ++p) {
        __builtin_prefetch(std::bit_cast<const void*>(prefetch_address + p * sizeof(Pack<T>)));
        sums[p] =
            fma(factor, p + 1 < Packs ? at.load(row + p * kLanes<T>) : last.load(row), sums[p]);
      }
    }
#pragma GCC unroll 4
    for (Index p = 0; p + 1 < Packs; ++p) at.store(out + p * kLanes<T>, sums[p]);
    last.store(out, sums[Packs - 1]);
  }

  const T* dense_;
  const T* weights_;
  const Index* pointers_;
  const Index* indices_;
  T* out_;
  Index height_, width_, row_count_, entry_count_;
};

Launch prepare_weighted_rows(KernelSetup& setup) {
  return visit_compute_type(read_sparse_operands(setup), []<class T>(T) -> Launch {
    return [](const KernelArgs& args) { WeightedRows<T>(args).run(); };
  });
}

template <class T>
struct SampledProducts {
  explicit SampledProducts(const KernelSetup&) {}

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("sampled_products", dtype_of<T>());
    parallel_for(cost, args.output().numel(), args.input(0).size(1) + 4,
                 [&](Index begin, Index end) { run(args, begin, end); });
  }

  static HWY_FLATTEN void run(const KernelArgs& args, Index begin, Index end) {
    const Index width = args.input(0).size(1);
    for (const std::size_t i : {0, 1})
      check_index_bounds(args.in<Index>(2 + i), begin, end, args.input(i).size(0));
    const auto [rows, columns, out] =
        std::tuple(args.in<Index>(2), args.in<Index>(3), args.out<T>());
    for (Index j = begin; j < end; ++j) {
      out[j] =
          sum_over<T>(width, [left = args.in<T>(0) + rows[j] * width,
                              right = args.in<T>(1) + columns[j] * width](auto at)
                                 ROTE_INLINE_LAMBDA { return at.load(left) * at.load(right); });
    }
  }
};

void attach_kernels() {
  attach_general("weighted_rows", "vector", prepare_weighted_rows);
  attach_floating<SampledProducts>("sampled_products", "vector");
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif
