// The reduction engine. A reducer needs two loops per compute type.
#pragma once

#include "backends/cpu/loops/tile.h"

namespace rote::cpu {

/// The loops of one reduction. Totals are float64 for a floating-point `compute`, and int64
/// otherwise.
struct Reducer {
  Dtype compute;
  Cost* cost;
  /// Sets `count` totals to the identity element.
  void (*start)(void* totals, Index count);
  /// Folds each row into its total. The column stride is 1, here and below.
  void (*fold_rows)(void* totals, const Tile& values, Index rows, Index cols);
  /// Folds each column into its total.
  void (*fold_columns)(void* totals, const Tile& values, Index rows, Index cols);
  /// Folds `others` into `totals`, element by element.
  void (*merge)(void* totals, const void* others, Index count);
  /// Optional. Converts floating-point totals to results.
  void (*finish)(double* totals, Index count, const KernelArgs& args) = nullptr;
};

enum class Finish : std::uint8_t { AsIs, DivideByCount };

/// Reduces the first input, in the form that the kernel has requested.
Launch prepare_reduction(KernelSetup& setup, const ReduceAttrs& over, const Reducer& reducer,
                         Finish finish);
/// For an op whose attributes are ReduceAttrs.
Launch prepare_reduction(KernelSetup& setup, const Reducer& reducer, Finish finish);

}  // namespace rote::cpu
