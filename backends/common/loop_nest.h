// A loop nest that iterates over several strided arrays in lockstep.
#pragma once

#include <array>

#include "backends/common/kernels.h"

namespace rote {

template <std::size_t Operands>
class LoopNest {
 public:
  using Offsets = std::array<Index, Operands>;
  struct Loop {
    Index size = 1;
    Offsets strides = {};
  };

  /// Adds an outermost loop. It is coalesced with the previous one if their strides allow.
  void add(const Loop& loop) {
    if (loop.size == 1) return;
    if (!loops_.empty() && can_coalesce(loops_.back(), loop)) loops_.back().size *= loop.size;
    else loops_.push_back(loop);
  }

  std::size_t depth() const { return loops_.size(); }
  const Loop& operator[](std::size_t level) const { return loops_[level]; }

  /// Removes and returns one loop, for the caller to run. If `level` >= depth(), returns a loop of
  /// size 1.
  Loop take(std::size_t level = 0) {
    if (level >= depth()) return {};
    const Loop taken = loops_[level];
    loops_.erase(level);
    return taken;
  }

  Index steps() const {
    Index product = 1;
    for (const Loop& loop : loops_) product *= loop.size;
    return product;
  }

  Offsets offsets_at(Index step) const {
    Offsets offsets = {};
    for (const Loop& loop : loops_) {
      const bool outermost = &loop == &loops_.back();
      const Index position = outermost ? step : step % loop.size;
      if (!outermost) step /= loop.size;
      for (std::size_t k = 0; k < Operands; ++k) offsets[k] += position * loop.strides[k];
    }
    return offsets;
  }

 private:
  static bool can_coalesce(const Loop& inner, const Loop& outer) {
    for (std::size_t k = 0; k < Operands; ++k) {
      if (outer.strides[k] != inner.size * inner.strides[k]) return false;
    }
    return true;
  }

  SmallVector<Loop, 2> loops_;  // Innermost first.
};

/// Returns the loops over `sizes`, to which the operands broadcast, ordered by the operands'
/// strides.
template <std::size_t Operands>
LoopNest<Operands> make_loop_nest(IntArrayRef sizes, ArrayRef<const TensorSpec*> operands) {
  LoopNest<Operands> nest;
  for (const Index axis : axis_order(sizes, operands)) {
    typename LoopNest<Operands>::Loop loop{sizes[axis]};
    for (std::size_t k = 0; k < operands.size(); ++k)
      loop.strides[k] = broadcast_stride(*operands[k], std::ssize(sizes), axis);
    nest.add(loop);
  }
  return nest;
}

}  // namespace rote
