// Kernels that scan an entire bool tensor.
#include <algorithm>
#include <cstring>

#include "backends/cpu/runtime/kernels.h"

namespace rote::cpu {
namespace {

void require(const KernelArgs& args) {
  const Index count = args.input(0).numel();
  if (count > 0 && std::memchr(args.in<bool>(0), 0, count) != nullptr)
    args.attrs<RequireAttrs>().raise();
}

// Branchless compaction: every index is stored, and the cursor advances only where the mask is
// true.
void list_true_positions(const KernelArgs& args) {
  const auto* mask = args.in<std::uint8_t>(0);
  const Index length = args.input(0).numel();
  Index* next = args.out<Index>();
  Index* const end = next + args.output().numel();
  for (Index i = 0; i < length && next < end; ++i) {
    *next = i;
    next += mask[i] != 0 ? 1 : 0;
  }
  std::fill(next, end, length);
}

[[maybe_unused]] const bool kAttached = [] {
  attach_general("require", "scan", [](KernelSetup&) { return require; });
  attach_general("true_positions", "scan", [](KernelSetup&) { return list_true_positions; });
  return true;
}();

}  // namespace
}  // namespace rote::cpu
