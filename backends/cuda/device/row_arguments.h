// The parameters of the row-wise and channel-wise kernels.
#pragma once

#include "backends/cuda/device/arguments.h"

namespace rote::gpu {

/// Contiguous rows.
struct Rows {
  long count;
  long length;
};

struct SoftmaxArgs {
  void* out;
  const void* x;  ///< In the backward pass, the output's gradient.
  const void* y;
};

struct CrossEntropyArgs {
  void* out;
  void* statistics;  ///< [rows, 2]: the maximum logit, and the log of the sum of exp(x - maximum).
  void* divisor;
  void* row_terms;  ///< [2, rows]: each row's loss, and its target's weight.
  const void* logits;
  const long* targets;
  const void* weights;
  const void* grad;
  long ignore_index;
  double label_smoothing;
  bool reduces;
  bool averages;
  DeviceAssertBuffer asserts;
};

/// For layer, RMS, batch and group norm. Absent and skipped arrays are null.
struct NormArgs {
  void* out;  ///< The result, or the input's gradient.
  const void* x;
  const void* weight;
  void* mean;
  void* inverse_std;
  void* partial_sums = nullptr;

  const void* bias = nullptr;
  void* running_mean = nullptr;
  void* running_variance = nullptr;
  double eps = 0;
  double momentum = 0;

  const void* grad = nullptr;
  void* parameter_grads[2] = {};  ///< The gradients of the weight and the bias.
  void* coefficients = nullptr;
  bool accumulates[3] = {};  ///< Whether each of the three gradients is added to its output.
};

/// A contiguous [samples, outer, channels, inner], with a statistic for each sample and group.
struct ChannelShape {
  long samples;
  long outer;
  long channels;
  long inner;
  long group_size;       ///< Channels that share a statistic.
  long positions;        ///< Vectors of one channel in one sample.
  long tiles;            ///< Channel tiles per sample.
  int chunks;            ///< Blocks that share a tile's positions.
  int position_threads;  ///< Threads of a block that share a channel; a power of two.
};

}  // namespace rote::gpu
