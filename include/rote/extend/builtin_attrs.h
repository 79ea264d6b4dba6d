// The attributes of the built-in ops that optimizers and recurrent layers call. `Op::help`
// describes each member. Device code includes this file, so it includes nothing.
#pragma once

#ifndef __CUDACC_RTC__
#pragma GCC visibility push(default)
#endif
namespace rote {

/// For `adam_step` and the other optimizer ops.
struct StepAttrs {
  long count = 1;
  double step_size = 0;
  double grad_sign = 1;
  double weight_decay = 0;
  double weight_decay_factor = 1;
  double one_minus_beta1 = 0;
  double one_minus_beta2 = 0;
  double beta2 = 1;
  double inv_bias_correction2_sqrt = 1;
  double eps = 0;
  double momentum = 0;
  bool nesterov = false;
};

/// For `total_norm`, `clip_by_norm`, `clip_by_value` and `unscale`.
struct MultiTensorAttrs {
  long count = 1;    ///< The number of tensors in the list.
  double value = 2;  ///< Each op declares it under its own name.
};

// NOLINTNEXTLINE(performance-enum-size): attributes are 64 bits wide.
enum class CellKind : long { Tanh, Relu, GRU, LSTM };

constexpr int get_gate_count(CellKind kind) {
  return kind == CellKind::LSTM ? 4 : kind == CellKind::GRU ? 3 : 1;
}

/// For `recurrence`.
struct RecurrenceAttrs {
  CellKind kind = CellKind::Tanh;
  bool reverse = false;
};

}  // namespace rote
#ifndef __CUDACC_RTC__
#pragma GCC visibility pop
#endif
