// Maps the blocks of one launch to chunks of many tensors.
#pragma once

#include "backends/cuda/device/operands.h"
#include "backends/cuda/device/tensor_table.h"

namespace rote::gpu {

/// The elements of a table entry that one block processes.
struct Chunk {
  int begin;
  int end;
  unsigned index;  ///< Among the chunks of all of the op's launches.
};

/// Calls `Body::run(entry, chunk, args)` in each block, for at most `Body::kChunkSize` elements.
template <class Body, int Capacity>
struct ForEachChunk {
  using Shape = TensorTable<typename Body::Entry, Capacity>;
  using Args = typename Body::Args;

  static void run(const Shape& table, const Args& args) {
    int index = 0;
    for (int count = table.count; count > 1; count -= count / 2) {
      if (table.entries[index + count / 2].first_block <= block_index()) index += count / 2;
    }
    const auto& entry = table.entries[index];
    const int begin = static_cast<int>(block_index() - entry.first_block) * Body::kChunkSize;
    const int end = entry.size - begin < Body::kChunkSize ? entry.size : begin + Body::kChunkSize;
    Body::run(entry, Chunk{begin, end, table.block_offset + block_index()}, args);
  }
};

/// The `Unroll` vectors of `Width` elements that one thread loads before it uses any of them.
template <int Width, int Unroll>
struct VectorBatch {
  static constexpr int kWidth = Width;

  int begin;
  int end;

  int get_offset(int step) const { return begin + (step * kThreads + thread_index()) * Width; }
  bool contains(int step) const { return get_offset(step) + Width <= end; }

  /// Returns zeros past the end.
  template <class T>
  Vector<T, Width> load(const void* array, int step) const {
    Vector<T, Width> values = {};
    if (contains(step))
      values = *reinterpret_cast<const Vector<T, Width>*>(static_cast<const T*>(array) +
                                                          get_offset(step));
    return values;
  }

  template <class T>
  void store(void* array, int step, const Vector<T, Width>& values) const {
    if (contains(step))
      *reinterpret_cast<Vector<T, Width>*>(static_cast<T*>(array) + get_offset(step)) = values;
  }
};

/// Covers a chunk with calls of `visit(batch)`: one with full vectors if all arrays are aligned to
/// 16 bytes, and then as many of single elements as the remainder needs.
template <int Width, int Unroll, class Entry, class Visit>
void for_each_batch(const Entry& entry, const Chunk& chunk, const Visit& visit) {
  unsigned long address_bits = 0;
  ROTE_UNROLL
  for (int k = 0; k < Entry::kArrayCount; ++k)
    address_bits |= reinterpret_cast<unsigned long>(entry.arrays[k]);
  int begin = chunk.begin;
  if (address_bits % 16 == 0) {
    visit(VectorBatch<Width, Unroll>{begin, chunk.end});
    begin = chunk.end & -Width;
  }
  for (; begin < chunk.end; begin += kThreads * Unroll)
    visit(VectorBatch<1, Unroll>{begin, chunk.end});
}

}  // namespace rote::gpu
