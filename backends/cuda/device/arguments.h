// Kernel parameters. Each kernel takes a Shape, which is fixed by its plan, and Args, which change
// per call. Host and device code both include this file, so it uses no library.
#pragma once

#include "ops/divisor.h"
#include "ops/optim/optimizer_updates.h"

namespace rote::gpu {

inline constexpr int kThreads = 256;  ///< Threads per block.
inline constexpr int kWarp = 32;
inline constexpr int kMaxOperands = 12;
inline constexpr int kMaxSlots = 24;  ///< Including host scalars, which come last.
inline constexpr int kMaxLoops = 32;

struct Loop {
  geometry::Divisor size;
  long strides[kMaxOperands];
};

/// A loop nest over the operands, innermost first. A kernel declares only the `Capacity` that it
/// needs.
template <int Capacity = kMaxLoops>
struct Nest {
  long count;          ///< Iterations of the first `depth` loops.
  long reduced_count;  ///< Iterations of the `reduced_depth` loops after them.
  int depth;
  int reduced_depth;
  int tail;    ///< Element-wise only: elements after the last full vector.
  int lanes;   ///< Reduction only: threads per block that share one output.
  int chunks;  ///< Reduction only: blocks that share one output.
  int across;  ///< Whether adjacent threads compute different outputs.
  Loop loops[Capacity];
};

/// A device address, or the bytes of a host scalar.
using Slot = unsigned long;

struct Operands {
  Slot slots[kMaxSlots];  ///< The output first.
};

struct ReduceOperands : Operands {
  void* partials;
  double divisor;
  bool merges;  ///< Selects the second pass, over the chunks' partial results.
};

/// A failed device-side assertion. It is in host memory, and is written with a single store.
struct alignas(16) DeviceAssertRecord {
  long index;
  unsigned long size_and_code;  ///< Zero if no assertion has failed.
};

struct DeviceAssertBuffer {
  static constexpr int kCodeBits = 12;

  DeviceAssertRecord* record;
  unsigned long code;

  /// Returns whether `index` is in [0, size), and reports a failure if not.
  bool check_index(long index, long size) const {
    if (index >= 0 && index < size) return true;
    report(index, size);
    return false;
  }

  void report(long index = 0, long size = 0) const {
    *record = {index, static_cast<unsigned long>(size) << kCodeBits | code};
  }
};

/// An [outer, size, inner] array, and `count` indices along its middle axis.
struct Slices {
  long outer;
  long size;
  long inner;
  long count;
  long min_index = 0;   ///< 0, or -size if negative indices count from the end.
  long other_size = 0;  ///< This field and `width` are for sparse matmuls.
  long width = 0;
  long strided_span = 0;  ///< 0 for a contiguous array, whose `strides` are unused.
  long strides[3] = {};

  long get_offset(long outer_index, long index, long inner_index) const {
    return strided_span > 0
               ? outer_index * strides[0] + index * strides[1] + inner_index * strides[2]
               : (outer_index * size + index) * inner + inner_index;
  }
  /// Exceeds every offset.
  long get_span() const { return strided_span > 0 ? strided_span : outer * size * inner; }
};

/// A kernel's buffers, in the order listed in that kernel's comment.
struct Arrays {
  static constexpr int kMaxCount = 5;

  void* addresses[kMaxCount];
  DeviceAssertBuffer asserts;

  template <class T>
  T* at(int k) const {
    return static_cast<T*>(addresses[k]);
  }
};

inline constexpr int kTile = 16;  ///< kTile * kTile == kThreads.

/// The rows of a GEMM's first operand, or the columns of its second.
struct GemmOperand {
  long lines;
  long line_stride;
  long inner_stride;
  long batch_strides[2];
};

struct GemmShape {
  GemmOperand a;
  GemmOperand b;
  long depth;
  unsigned row_tiles;
  unsigned col_tiles;
  unsigned inner_batch;
  bool adds;
};

struct GemmArgs {
  void* out;
  const void* a;
  const void* b;
  const void* bias;
};

template <class Generator>
struct FillArgs {
  void* out;
  Generator generator;
};

}  // namespace rote::gpu
