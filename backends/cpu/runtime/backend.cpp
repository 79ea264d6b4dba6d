#include "rote/extend/backend.h"

#include <hwy/targets.h>

#include <cstdio>
#include <cstdlib>

#include "backends/cpu/runtime/kernels.h"
#include "backends/cpu/vendor/onednn.h"
#include "base/pool.h"
#include "runtime/registry/registry.h"

namespace rote::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  int device_count() const override { return 1; }
  void* allocate(Device, std::size_t bytes) override { return detail::pool_allocate(bytes); }
  void deallocate(Device, void* block, std::size_t bytes) noexcept override {
    detail::pool_free(block, bytes);
  }
  MemoryStats memory_stats(Device) override { return detail::get_pool_stats(); }
  // CPU ops are synchronous, and the runtime trims the host pool itself.
  void synchronize(Device) override {}
  void trim(Device) override {}
  void release(Device) override {
    release_onednn();
    release_arena();
  }
};

[[maybe_unused]] const bool kRegistered =
    (register_backend(kCPU, std::make_unique<CpuBackend>()), true);

std::int64_t get_allowed_targets() {
  const char* setting = std::getenv("ROTE_CPU_ISA");
  const std::string_view name = setting == nullptr ? "" : setting;
  // Highway assigns lower bits to better targets.
  if (name == "baseline") return -HWY_SSE2;
  if (name == "avx2") return -HWY_AVX2;
  // This runs during static initialization, where an exception would terminate the program.
  if (!name.empty() && name != "avx512")
    std::fputs("rote: ignoring ROTE_CPU_ISA, which must be baseline, avx2 or avx512\n", stderr);
  return -1;
}

}  // namespace

std::int64_t get_usable_targets() {
  static const std::int64_t targets = hwy::SupportedTargets() & get_allowed_targets();
  return targets;
}

void attach_general(std::string_view op, const char* name,
                    std::function<Launch(KernelSetup&)> prepare) {
  attach(op, {.name = name,
              .dtypes = kAllDtypes,
              .prepare = std::move(prepare),
              .priority = kGeneralPriority});
}

void attach(std::string_view op, Kernel kernel) {
  kernel.is_builtin = true;
  detail::get_or_declare_op(op).kernel(std::move(kernel));
}

}  // namespace rote::cpu
