// Memory must grow only with the operands. `./dev bench growth` checks the same of time.
#include "bench/growth_cases.h"
#include "composite_calls.h"

using namespace rote;
using namespace rote::test;

namespace {

// The pool keeps the blocks that `run` frees, so its growth includes every temporary and workspace.
Index measure_allocated_bytes(const std::function<void()>& run) {
  const auto get_held_bytes = [] {
    const MemoryStats stats = memory_stats();
    return static_cast<Index>(stats.live_bytes + stats.pooled_bytes + cache_stats("plan").bytes);
  };
  finalize(kCPU);
  const Index bytes_before = get_held_bytes();
  run();
  return get_held_bytes() - bytes_before;
}

// Compares two sizes, so that constant costs such as a kernel's tiles cancel.
void check_memory_growth(const compat::GrowthCase& growth_case) {
  // Covers the gradients, converted copies, int64 indices and the pool's size classes.
  constexpr Index kMaxBytesPerOperandByte = 12;
  constexpr Index kSlackBytes = 256 << 10;
  const ScopeExit threads = with_threads(1);
  const auto measure_at_size = [&](Index size) {
    const Tensors operands = growth_case.make_operands(size);
    Tensor result;
    const Index allocated_bytes =
        measure_allocated_bytes([&] { result = compat::run_with_gradient(growth_case, operands); });
    Index operand_bytes = result.numel() * result.element_size();
    for (const Tensor& operand : operands)
      operand_bytes += operand.numel() * operand.element_size();
    return std::pair(allocated_bytes, operand_bytes);
  };
  const auto [small_allocated, small_operands] = measure_at_size(1);
  const auto [large_allocated, large_operands] = measure_at_size(10);
  CHECK_MESSAGE(large_allocated - small_allocated <=
                    kMaxBytesPerOperandByte * (large_operands - small_operands) + kSlackBytes,
                growth_case.name);
}

}  // namespace

TEST_CASE("the memory of every function and its gradient grows with its operands") {
  for (const compat::Call& call : get_all_calls())
    check_memory_growth(compat::make_growth_case(call));
}

TEST_CASE("memory is not multiplied by the length of a window") {
  std::ranges::for_each(compat::get_long_window_cases(), check_memory_growth);
}

TEST_CASE("memory is not multiplied by a broadcast batch") {
  std::ranges::for_each(compat::get_broadcast_batch_cases(), check_memory_growth);
}

TEST_CASE("reading or updating one row does not copy or convert the table") {
  for (const compat::GrowthCase& growth_case : compat::get_one_row_cases()) {
    const Tensors operands = growth_case.make_operands(10);
    CHECK_MESSAGE(measure_allocated_bytes([&] { growth_case.run(operands); }) < 100'000,
                  growth_case.name);
  }
}
