// Gather and scatter. With `ByElement` there is one index per element, and otherwise one per slice.
#pragma once

#include "backends/cuda/device/slices.h"

namespace rote::gpu {

template <int Bytes>
using Unit = If<Bytes % 4 == 0, Vector<unsigned, (Bytes + 3) / 4>, If<Bytes == 2, short, char>>;

/// Wraps a negative index. Reports an out-of-range index and returns -1.
inline long resolve_index(long index, const Slices& slices, const DeviceAssertBuffer& asserts) {
  if (index < 0 && index >= slices.min_index) return index + slices.size;
  return asserts.check_index(index, slices.size) ? index : -1;
}

/// Arrays: output, source, indices. An out-of-range index yields zero.
template <int Bytes, bool ByElement>
struct Gather {
  static void run(const Slices& slices, const Arrays& arrays, const Index3d& coord) {
    const long index =
        resolve_index(arrays.at<long>(2)[ByElement ? coord.flat : coord.i], slices, arrays.asserts);
    arrays.at<Unit<Bytes>>(0)[coord.flat] =
        index < 0 ? Unit<Bytes>() : arrays.at<Unit<Bytes>>(1)[coord.offset(slices, index)];
  }
};

/// Arrays: keys, positions, indices. A key is the target offset, or the target's span for
/// an out-of-range index.
struct TargetKeys {
  static void run(const Slices& slices, const Arrays& arrays, const Index3d& coord) {
    const long index = resolve_index(arrays.at<long>(2)[coord.flat], slices, arrays.asserts);
    arrays.at<long>(0)[coord.flat] = index < 0 ? slices.get_span() : coord.offset(slices, index);
    arrays.at<long>(1)[coord.flat] = coord.flat;
  }
};

/// Arrays: output, source, sorted keys, their positions. The last of each run of equal keys writes.
template <int Bytes>
struct CopySorted {
  static void run(const Slices& slices, const Arrays& arrays, const Index3d& coord) {
    const long* keys = arrays.at<long>(2);
    if (keys[coord.i] == slices.size ||
        (coord.i + 1 < slices.count && keys[coord.i + 1] == keys[coord.i]))
      return;
    arrays.at<Unit<Bytes>>(0)[coord.offset(slices, keys[coord.i])] = arrays.at<Unit<Bytes>>(
        1)[coord.flat + (arrays.at<long>(3)[coord.i] - coord.i) * slices.inner];
  }
};

/// Arrays: output, source.
template <int Bytes>
struct Reverse {
  static void run(const Slices& slices, const Arrays& arrays, const Index3d& coord) {
    arrays.at<Unit<Bytes>>(0)[coord.flat] =
        arrays.at<Unit<Bytes>>(1)[coord.offset(slices, slices.size - 1 - coord.i)];
  }
};

/// Arrays: conditions. Reports a failed assertion if any is false.
struct Require {
  static void run(const Slices&, const Arrays& arrays, const Index3d& coord) {
    if (!arrays.at<bool>(0)[coord.flat]) arrays.asserts.report();
  }
};

}  // namespace rote::gpu
