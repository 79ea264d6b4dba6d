// A plan's kernel with its operands' types, which can be launched on any addresses.
#pragma once

#include <memory>
#include <vector>

#include "runtime/dispatch/plan.h"

namespace rote::detail {

struct BoundKernel {
  enum class Kind : std::uint8_t {
    Elementwise,  ///< A formula or a copy.
    Reduction,    ///< One that can end a fused program.
    Other,
  };
  enum class Deferrability : std::uint8_t {
    Unknown,  ///< Until a launch has shown whether the kernel depends on the host.
    Deferrable,
    Immediate,
  };

  /// Returns the kernel of `plan`, and creates it from these operands on first use.
  static const std::shared_ptr<BoundKernel>& get_or_create(const Plan& plan,
                                                           ArrayRef<Operand> inputs,
                                                           ArrayRef<Output> outputs);

  BoundKernel(const Plan& source, ArrayRef<Operand> inputs, ArrayRef<Output> outputs);
  BoundKernel(const BoundKernel&) = delete;
  BoundKernel& operator=(const BoundKernel&) = delete;

  // Operands are numbered: the inputs, then the outputs.
  std::size_t get_operand_count() const { return placeholders.size(); }
  std::size_t get_input_count() const { return launch_inputs.size(); }
  const TensorSpec& get_spec(std::size_t operand) const { return placeholders[operand].spec(); }

  /// Launches the kernel on the addresses in the placeholders' storages.
  void launch(AttrsRef attrs, void* workspace) const;

  const std::uint64_t id;  ///< Unique in the process.
  Plan plan;
  Kind kind = Kind::Other;
  Deferrability deferrability = Deferrability::Unknown;
  /// It reads indices or computes on integers, and so may reject their values.
  bool may_fail = false;
  std::vector<Tensor> placeholders;  ///< Each has a storage of its own, which owns no memory.
  SmallVector<bool, 8> is_written;   ///< By operand.
  SmallVector<Operand, 4> launch_inputs;
  SmallVector<Output, 2> launch_outputs;
};

}  // namespace rote::detail
