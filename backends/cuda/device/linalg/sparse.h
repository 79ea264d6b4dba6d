// The SpMM and SDDMM kernels. Each thread computes one output element.
#pragma once

#include "backends/cuda/device/slices.h"

namespace rote::gpu {

/// Calls `add_term(sum, i)` for each i in [begin, end). Sums blocks of terms in T, and the blocks'
/// sums in 64 bits.
template <class T, class AddTerm>
T sum_in_blocks(long begin, long end, const AddTerm& add_term) {
  constexpr long kBlock = 1024;
  Value<If<kIsReal<T>, double, long>> total = 0;
  while (begin < end) {
    Value<T> sum = 0;
    for (const long last = end - begin < kBlock ? end : begin + kBlock; begin < last; ++begin)
      add_term(sum, begin);
    total = total + sum.raw;
  }
  return static_cast<T>(total.raw);
}

/// Arrays: output, dense, weights, row pointers, indices. `other_size` is the number of indices.
template <class T>
struct WeightedRows {
  static void run(const Slices& slices, const Arrays& arrays, const Index3d& coord) {
    const long* pointers = arrays.at<long>(3) + coord.i;
    const bool is_inside = arrays.asserts.check_index(pointers[0], slices.other_size + 1) &&
                           arrays.asserts.check_index(pointers[1], slices.other_size + 1);
    const auto add_term = [&](Value<T>& sum, long j) {
      const long row = arrays.at<long>(4)[j];
      if (arrays.asserts.check_index(row, slices.size))
        sum = fma(Value<T>(arrays.at<T>(2) != nullptr ? arrays.at<T>(2)[j] : 1),
                  arrays.at<T>(1)[coord.offset(slices, row)], sum);
    };
    arrays.at<T>(0)[coord.flat] =
        is_inside ? sum_in_blocks<T>(pointers[0], pointers[1], add_term) : 0;
  }
};

/// Arrays: output, left, right, rows, columns. `size` and `other_size` are the row counts of left
/// and right.
template <class T>
struct SampledProducts {
  static void run(const Slices& slices, const Arrays& arrays, const Index3d& coord) {
    const long row = arrays.at<long>(3)[coord.i];
    const long column = arrays.at<long>(4)[coord.i];
    const bool is_inside = arrays.asserts.check_index(row, slices.size) &&
                           arrays.asserts.check_index(column, slices.other_size);
    const auto add_term = [&](Value<T>& sum, long k) {
      sum = fma(Value<T>(arrays.at<T>(1)[row * slices.width + k]),
                arrays.at<T>(2)[column * slices.width + k], sum);
    };
    arrays.at<T>(0)[coord.i] = is_inside ? sum_in_blocks<T>(0, slices.width, add_term) : 0;
  }
};

}  // namespace rote::gpu
