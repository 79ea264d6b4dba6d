// The parameters of the kernels in selection.h. The host includes this file too.
#pragma once

namespace rote::gpu {

/// A block can sort this many selected elements in shared memory, for all of its rows together.
inline constexpr int kMaxSelected = 1024;

struct SelectionShape {
  long row_count;
  int length;         ///< The candidates in each row.
  int chunk_count;    ///< The thread groups that share a row.
  int count;          ///< How many to select.
  int output_length;  ///< The length of each output row.
  int position_bits;  ///< The bit width of the original row length plus 1.
};

struct SelectionArgs {
  const void* input;                ///< Values in the first pass, and keys in later ones.
  const unsigned* input_positions;  ///< Only in later passes.
  void* output;                     ///< Indices in the last pass, and keys in earlier ones.
  unsigned* output_positions;       ///< Only in earlier passes.
};

}  // namespace rote::gpu
