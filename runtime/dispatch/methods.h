// The shape-independent dispatch decisions, each with its own cache.
#pragma once

#include "rote/extend/cached_method.h"

namespace rote::detail {

using Indices = SmallVector<std::uint32_t, 4>;
using Flags = SmallVector<bool, 16>;

struct OutputType {
  Dtype dtype;
  bool differentiable;

  friend bool operator==(OutputType, OutputType) = default;
};

struct Types {
  SmallVector<OutputType, 4> outputs;
  Indices mutated_inputs;

  friend bool operator==(const Types&, const Types&) = default;
};

enum class StorageMode : std::uint8_t { DenseKernel, SparseKernel, Fallback };

struct StorageChoice {
  SmallVector<StorageType, 4> outputs;
  StorageMode mode;
  const SparseKernel* kernel;

  friend bool operator==(const StorageChoice&, const StorageChoice&) = default;
};

/// Highest priority first.
using Candidates = SmallVector<const Kernel*, 4>;

struct GradientChoice {
  const Gradient* rule;  ///< Null if the op has none.
  Saved saved;

  friend bool operator==(GradientChoice, GradientChoice) = default;
};

struct Methods {
  CachedMethod<Types> type;
  CachedMethod<StorageChoice> storage;
  /// Extra key fields: the device, the dtype that selects kernels, and the deterministic mode.
  CachedMethod<Candidates, Device, Dtype, bool> kernel;
  /// Extra key field: which inputs require gradients.
  CachedMethod<GradientChoice, Flags> gradient;
};

const Methods& methods();

}  // namespace rote::detail
