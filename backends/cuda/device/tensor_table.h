// The parameters of kernels that process many tensors in one launch. The host includes this file
// too, so it uses no library.
#pragma once

namespace rote::gpu {

/// Up to 2^30 elements of one tensor, and the corresponding elements of its companion arrays, such
/// as its gradient and its optimizer states.
template <int ArrayCount>
struct TensorEntry {
  static constexpr int kArrayCount = ArrayCount;

  void* arrays[ArrayCount];
  unsigned first_block;  ///< Within the launch.
  int size;
};

/// One loop of a strided copy. The strides are the target's and the source's.
struct CopyLoop {
  unsigned size;
  int strides[2];
};

/// A copy to array 0 from array 1, in `Depth` loops, innermost first. With none it is contiguous.
template <int Depth>
struct CopyEntry : TensorEntry<2> {
  CopyLoop loops[Depth];
};
template <>
struct CopyEntry<0> : TensorEntry<2> {};

struct EmptyArgs {};

/// The host fills a table of the maximum capacity, of which a kernel declares a prefix.
template <class Entry, int Capacity>
struct TensorTable {
  int count;
  unsigned block_offset;  ///< The number of blocks in the op's earlier launches.
  Entry entries[Capacity];
};

struct TotalNormArgs {
  double* partials;  ///< One for each block of all launches.
  void* out;
  double norm_type;
};

struct InPlaceArgs {
  void* scalar;  ///< The input after the tensors, or null.
  double value;
};

}  // namespace rote::gpu
