// The OpInfo of `recurrence`, and checks of the recurrent modules that run on any device.
#pragma once

#include "op_info.h"

namespace rote::test {

std::vector<OpInfo> get_recurrence_op_infos();

/// One call of a recurrent module. `kind` is "tanh", "relu", "gru" or "lstm".
struct RecurrentCase {
  std::string kind;
  Index steps;
  Index batch;
  Index input_size;
  Index width;
  nn::RecurrentOptions options = {};
  bool has_state = false;
  bool has_lengths = false;
  /// Bit i is set if the loss uses result i of: the output, the last hidden state, the last cell.
  Index used_results = 7;
};

inline constexpr const char* kCellKinds[] = {"tanh", "relu", "gru", "lstm"};

/// Returns a case with random sizes and options, for the given `width`.
RecurrentCase sample_recurrent_case(Random& random, const std::string& kind, Index width);

/// Compares the module's results and gradients with a step-by-step reference in float64.
void check_recurrent_module(Random& random, const RecurrentCase& call, Device device, Dtype dtype,
                            double tolerance);

/// The same for the module's cell, applied once for each time step.
void check_recurrent_cell(Random& random, const RecurrentCase& call, Device device, Dtype dtype,
                          double tolerance);

}  // namespace rote::test
