// Sorting and searching contiguous rows.
#pragma once

#include "backends/common/sort_keys.h"
#include "backends/cuda/device/slices.h"

namespace rote::gpu {

/// Arrays: keys, positions, values. A 32-bit key gets its row index as the high half.
template <class T, bool Descending>
struct OrderKeys {
  static void run(const Slices&, const Arrays& arrays, const Index3d& coord) {
    const auto key = order_key(arrays.at<T>(2)[coord.flat]);
    const unsigned long row_bits =
        sizeof(key) == 4 ? static_cast<unsigned long>(coord.outer) << 32 : 0;
    arrays.at<unsigned long>(0)[coord.flat] = row_bits | (Descending ? ~key : key);
    arrays.at<long>(1)[coord.flat] = coord.flat;
  }
};

/// Arrays: keys, positions. Sets each key to the row of its position.
struct RowKeys {
  static void run(const Slices& rows, const Arrays& arrays, const Index3d& coord) {
    arrays.at<long>(0)[coord.flat] = arrays.at<long>(1)[coord.flat] / rows.size;
  }
};

/// Arrays: output, sorted positions.
struct PositionsInRows {
  static void run(const Slices& rows, const Arrays& arrays, const Index3d& coord) {
    arrays.at<long>(0)[coord.flat] =
        arrays.at<long>(1)[coord.offset(rows, coord.i)] - coord.offset(rows, 0);
  }
};

/// Arrays: output, sorted rows, values.
template <class T, bool Right>
struct Search {
  static void run(const Slices& rows, const Arrays& arrays, const Index3d& coord) {
    arrays.at<long>(0)[coord.flat] = count_before(arrays.at<T>(1) + coord.offset(rows, 0),
                                                  rows.size, arrays.at<T>(2)[coord.flat], Right);
  }
};

/// Arrays: output, the inclusive prefix sum of a mask.
struct TruePositions {
  static void run(const Slices& row, const Arrays& arrays, const Index3d& coord) {
    arrays.at<long>(0)[coord.i] = count_before(arrays.at<long>(1), row.size, coord.i, true);
  }
};

}  // namespace rote::gpu
