// A sequence of element-wise formulas that the op `fused` runs in one pass.
#pragma once

#include <string>
#include <vector>

#include "ops/attrs.h"
#include "rote/extend/op.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

struct FormulaTraits {
  std::size_t arity;
  bool compares;
  bool is_integral;
  bool divides;  ///< Its kernels reject an integer divisor of zero.
};
/// Set for each op that is a formula of ops/elementwise/formulas.h.
OpTable<FormulaTraits> formula_table();

struct FusedAttrs {
  std::string program = {};
  Dims dim = {};
  bool keepdim = false;

  ReduceAttrs reduction() const { return {dim, keepdim}; }
};

/// Values are numbered: the inputs, then each instruction's result.
struct Program {
  static constexpr std::size_t kMaxInstructions = 256;
  static constexpr std::size_t kMaxTensors = 12;  ///< Inputs and outputs, excluding scalars.
  static constexpr std::size_t kMaxOperands = 24;

  struct Instruction {
    const Op* op;
    Dtype dtype;  ///< Bool, or the dtype that the result is rounded to.
    SmallVector<std::size_t, 5> operands;
  };

  Dtype compute = kFloat32;  ///< The dtype in which all values are held, including bools.
  std::size_t inputs = 0;
  std::vector<Instruction> instructions = {};
  SmallVector<std::size_t, 4> outputs = {};  ///< Distinct instruction results.
  const Op* reduction = nullptr;             ///< Optional; applies to the single output.

  Dtype dtype_of(std::size_t value) const { return instructions[value - inputs].dtype; }

  /// Serializes the program, e.g. "float32 2; mul float32 0 1; tanh float32 2; return 3; reduce
  /// sum".
  std::string text() const;
  /// Throws if `text` is not a valid program.
  static Program parse(const std::string& text);
  static bool can_reduce_with(const Op& op);
};

/// The sizes that a fused call's inputs broadcast to. Throws if there are too many operands.
Dims fused_sizes(const KernelSetup& setup);

}  // namespace rote
#pragma GCC visibility pop
