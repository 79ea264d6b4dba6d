// The element-wise engine. It handles dtypes, strides, broadcasting and threading, so a formula
// needs only one loop per compute type.
#pragma once

#include "backends/cpu/loops/tile.h"

namespace rote::cpu {

inline constexpr std::size_t kMaxMapOperands = 6;

/// `operands[0]` is the output. All operands are in the compute type and have a column stride of 1,
/// or 0 for a broadcast input.
using MapLoop = void (*)(const Tile* operands, Index rows, Index cols);

struct CostedLoop {
  MapLoop run = nullptr;
  Cost* cost = nullptr;
};
using LoopsByDtype = std::array<CostedLoop, kDtypeCount>;

/// Registers the kernel of an element-wise op. If `compares`, it computes in the inputs' dtype.
void attach_map(std::string_view op, bool compares, const LoopsByDtype& loops);

}  // namespace rote::cpu
