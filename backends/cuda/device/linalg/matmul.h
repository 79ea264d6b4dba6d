// A GEMM kernel for small problems, where latency matters more than throughput.
#pragma once

#include "backends/cuda/device/operands.h"

namespace rote::gpu {

/// Each block computes one output tile. Its threads form teams that split the inner axis (split-K),
/// so that even a GEMM with few tiles keeps many loads in flight.
template <class T, class C, class Out, class Index>
struct TiledGemm {
  using Shape = GemmShape;
  using Args = GemmArgs;
  static constexpr int kSide = 4;  // Each thread accumulates a kSide by kSide square.
  static constexpr int kTeamThreads = kTile / kSide * (kTile / kSide);
  static constexpr int kTeams = kThreads / kTeamThreads;
  static constexpr int kSteps = 8;
  static constexpr int kDepth = kSteps * kTeams;
  static constexpr int kPitch = kTile + kSide;  // Padded to avoid bank conflicts in stores.

  struct alignas(16) Side {
    C of[kSide];
  };

  // Loads one thread's part of an operand's kTile lines into shared memory.
  class TileLoader {
   public:
    TileLoader(const void* array, const GemmOperand& side, const Shape& shape, unsigned batch,
               unsigned tile)
        : stride_(side.inner_stride) {
      const int t = thread_index();
      const bool is_inner_contiguous = side.inner_stride == 1;
      line_ = is_inner_contiguous ? t / 8 % kTile : t % kTile;
      first_ = is_inner_contiguous ? t % 8 + t / (8 * kTile) * 8 : t / kTile;
      const long line = static_cast<long>(tile) * kTile + line_;
      start_ = static_cast<const T*>(array) + (line < side.lines ? line : 0) * side.line_stride +
               batch % shape.inner_batch * side.batch_strides[0] +
               batch / shape.inner_batch * side.batch_strides[1];
    }

    void fetch(Index from, Index end) {
      const Index left = end - from - first_;
      const T* next = start_ + (from + first_) * stride_;
      ROTE_UNROLL
      for (int step = 0; step < kSteps; ++step, next += kTeams * stride_)
        values_[step] = step * kTeams < left ? *next : T();
    }

    void store_shared(C* panel) const {
      ROTE_UNROLL
      for (int step = 0; step < kSteps; ++step)
        panel[(first_ + step * kTeams) * kPitch + line_] = cast<C>(values_[step]);
    }

   private:
    const T* start_;
    long stride_;
    int line_;
    int first_;
    T values_[kSteps];
  };

  static void run(const Shape& shape, const Args& args) {
    ROTE_SHARED Side memory[2 * kDepth * kPitch / kSide];
    C* const shared = memory[0].of;
    const unsigned col_tile = block_index() % shape.col_tiles;
    const unsigned row_tile = block_index() / shape.col_tiles % shape.row_tiles;
    const unsigned batch = block_index() / shape.col_tiles / shape.row_tiles;
    const auto depth = static_cast<Index>(shape.depth);
    TileLoader a(args.a, shape.a, shape, batch, row_tile);
    TileLoader b(args.b, shape.b, shape, batch, col_tile);
    a.fetch(0, depth);
    b.fetch(0, depth);

    const long row = static_cast<long>(row_tile) * kTile + thread_index() / kTile;
    const long col = static_cast<long>(col_tile) * kTile + thread_index() % kTile;
    const bool is_inside = row < shape.a.lines && col < shape.b.lines;
    Out* out = static_cast<Out*>(args.out) + (batch * shape.a.lines + row) * shape.b.lines + col;
    const Out previous = is_inside && shape.adds ? *out : Out();
    const T bias = is_inside && args.bias != nullptr ? static_cast<const T*>(args.bias)[col] : T();

    const int team = thread_index() / kTeamThreads;
    const int down = thread_index() % kTeamThreads / kSide;
    const int across = thread_index() % kSide;
    Side sums[kSide] = {};
    for (Index from = 0; from < depth; from += kDepth) {
      a.store_shared(shared);
      b.store_shared(shared + kDepth * kPitch);
      sync_block();
      a.fetch(from + kDepth, depth);
      b.fetch(from + kDepth, depth);
      ROTE_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        if (from + step * kTeams >= depth) break;
        const Side* line = memory + (step * kTeams + team) * (kPitch / kSide);
        add_outer_product(sums, line[down], line[kDepth * kPitch / kSide + across]);
      }
      sync_block();
    }

    ROTE_UNROLL
    for (int i = 0; i < kSide; ++i)
      memory[((team * kTile + down * kSide + i) * kTile) / kSide + across] = sums[i];
    sync_block();
    Value<C> total = 0;
    ROTE_UNROLL
    for (int other = 0; other < kTeams; ++other)
      total = total + shared[other * kTile * kTile + thread_index()];
    if (is_inside) *out = cast<Out>((total + cast<C>(bias) + cast<C>(previous)).raw);
  }

  static void add_outer_product(Side (&sums)[kSide], Side left, Side right) {
    ROTE_UNROLL
    for (int i = 0; i < kSide; ++i) {
      ROTE_UNROLL
      for (int j = 0; j < kSide; ++j)
        sums[i].of[j] = fma(Value<C>(left.of[i]), right.of[j], sums[i].of[j]).raw;
    }
  }
};

}  // namespace rote::gpu
