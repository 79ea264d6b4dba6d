// The ops `recurrence` and `recurrence_backward`: one recurrent layer in one direction.
#pragma once

#include <type_traits>

#include "base/fail.h"
#include "ops/nn/cell_kinds.h"
#include "rote/extend/kernel.h"

namespace rote {

/// Operand indices of `recurrence`.
struct RecurrenceOperands {
  enum Input : std::uint8_t { Projection, Weight, Bias, Hidden, Cell, Lengths };
  enum Result : std::uint8_t { Output, LastHidden, LastCell, History, Activations };
};

/// Operand indices of `recurrence_backward`.
struct RecurrenceBackwardOperands {
  enum Input : std::uint8_t {
    Weight,
    Activations,
    GradOutput,
    GradLastHidden,
    GradLastCell,
    Lengths
  };
  enum Result : std::uint8_t { GradProjection, GradRecurrent, GradHidden, GradCell };

  /// The output that holds the gradient of the recurrent products.
  static constexpr Result get_recurrent_output(CellKind kind) {
    return has_recurrent_gradient(kind) ? GradRecurrent : GradProjection;
  }

  /// Each time step reads the gate gradients of the next, so kernels cannot skip those outputs.
  static void require_gate_gradients(const KernelSetup& setup) {
    for (const Result o :
         {GradProjection, get_recurrent_output(setup.attrs<RecurrenceAttrs>().kind)}) {
      if (setup.request(o) == WriteRequest::Skip)
        fail("the write request for {} must be Write or Add, got Skip",
             o == GradProjection ? "grad_projection" : "grad_recurrent");
    }
  }
};

/// The sizes of a call of either op.
struct RecurrenceShape {
  /// `sequence` is any operand that is [steps, batch, ...].
  RecurrenceShape(const TensorSpec& sequence, const TensorSpec& weight,
                  const RecurrenceAttrs& attrs)
      : steps(sequence.size(0)),
        batch(sequence.size(1)),
        width(weight.size(1)),
        reverse(attrs.reverse) {}

  /// The index along the time axis of the forward pass's iteration `step`.
  int64_t get_time(int64_t step) const { return reverse ? steps - 1 - step : step; }

  /// The slice at `time` of a [steps, batch, count * width] array, or null if `array` is null.
  template <class T>
  T* get_slice(T* array, int64_t time, int64_t count = 1) const {
    return array != nullptr ? array + time * batch * count * width : nullptr;
  }

  int64_t steps;
  int64_t batch;
  int64_t width;
  bool reverse;
};

/// Calls `function` with `kind` as a std::integral_constant.
template <class Function>
auto visit_cell_kind(CellKind kind, const Function& function) {
  using enum CellKind;
  if (kind == LSTM) return function(std::integral_constant<CellKind, LSTM>());
  if (kind == GRU) return function(std::integral_constant<CellKind, GRU>());
  if (kind == Relu) return function(std::integral_constant<CellKind, Relu>());
  return function(std::integral_constant<CellKind, Tanh>());
}

}  // namespace rote
