// The parameters of the kernels in recurrence.h. Each launch is one time step, and its arrays have
// a row for each sequence.
#pragma once

#include "backends/cuda/device/arguments.h"
#include "ops/nn/cell_kinds.h"

namespace rote::gpu {

/// The tile of the state that one block of FusedTimeStep updates.
inline constexpr int kStateTileRows = 16;
inline constexpr int kStateTileUnits = 8;

/// The number of a block's warps that share each tile of 8 rows.
inline constexpr int kMaxProductParts = 4;

/// The number of warps among which FusedTimeStep splits the inner axis of one gate's product.
constexpr int get_slice_count(int gate_count) { return kMaxProductParts / gate_count; }

struct TimeStepShape {
  long batch;
  long width;
};

/// The recurrent product `left * weight'`. If `left` is null, the product is zero.
struct RecurrentProduct {
  const void* left;
  const void* weight;  ///< For FusedTimeStep. Its inner axis is contiguous.
  const void* result;  ///< For CellTimeStep.
};

struct ForwardStepArgs {
  RecurrentProduct product;  ///< `left` is the previous hidden state.
  const void* projection;
  void* next_hidden;
  void* cell;  ///< An LSTM's cell state between steps, in the compute type.
  long time;
  bool is_first;
  // These may be null.
  const void* bias;
  const long* lengths;
  const void* initial_cell;
  void* last_cell;
  void* output;
  void* history;
  void* activations;
};

struct BackwardStepArgs {
  RecurrentProduct product;  ///< `left` is the gate gradient of the launch before; null at first.
  const void* activations;   ///< Null in the launch that writes the initial state's gradient.
  void* grad_projection;
  void* grad_recurrent;
  /// The state's gradient between steps, in the compute type, without the recurrent product's term.
  void* grad_hidden;
  void* grad_cell;
  long time;
  // These may be null.
  const long* lengths;
  const void* grad_output;
  const void* grad_last_hidden;
  const void* grad_last_cell;
  void* grad_initial_hidden;
  void* grad_initial_cell;
};

}  // namespace rote::gpu
