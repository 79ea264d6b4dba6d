// Interprets a Program on cache-sized tiles, calling each formula's vector loop.
#pragma once

#include <vector>

#include "backends/cpu/loops/map.h"
#include "backends/cpu/loops/reduce.h"
#include "ops/elementwise/program.h"

namespace rote::cpu {

struct FloatingReducers {
  Reducer float32;
  Reducer float64;
  Finish finish;
};
OpTable<LoopsByDtype> get_loop_table();
OpTable<FloatingReducers> get_reducer_table();

class Interpreter {
 public:
  static constexpr std::size_t kMaxInputs = Program::kMaxOperands;
  static constexpr Index kTileElements = 1024;

  Interpreter(const Program& program, ArrayRef<const TensorSpec*> inputs, ArrayRef<Dtype> outputs);

  /// Writes `output` with non-temporal stores. It must be in the compute type, with contiguous
  /// rows.
  void stream_output(std::size_t output, Convert stream);

  std::size_t scratch_bytes() const;
  /// The number of passes over each element.
  Index cost() const { return std::ssize(steps_); }
  /// Tiles may have any strides, and more than kTileElements only in a single row.
  void operator()(const Tile* outputs, const Tile* inputs, Index rows, Index cols,
                  std::byte* scratch) const;

 private:
  struct OperandAccess {
    Convert convert;
    bool converts;  // If false, the operand is copied only when its strides require it.
    Index element_bytes;
    bool streams = false;
  };
  struct Step {
    MapLoop loop;
    SmallVector<std::size_t, 5> operands;
    std::size_t result_register = 0;
    Convert narrow = nullptr;  // With `widen`, rounds the result to 16 bits.
    Convert widen = nullptr;
    std::optional<std::size_t> output = {};
  };

  std::vector<OperandAccess> inputs_;
  std::vector<OperandAccess> outputs_;
  std::vector<Step> steps_;
  std::size_t register_bytes_;
  std::size_t register_count_;  // One for rounding, one per input, then those of the steps.
  std::size_t max_passes_;
  bool prefetches_;
};

Launch prepare_reduction(KernelSetup& setup, IntArrayRef sizes, const ReduceAttrs& over,
                         ArrayRef<const TensorSpec*> inputs, Interpreter values,
                         const Reducer& reducer, Finish finish);

}  // namespace rote::cpu
