#include "runtime/dispatch/modes.h"

#include "base/fail.h"
#include "base/threads.h"
#include "rote/autograd.h"
#include "rote/cuda.h"
#include "rote/grad_mode.h"
#include "runtime/dispatch/trace_hooks.h"

namespace rote {
namespace detail {

constinit std::atomic<Modes> modes;
constinit thread_local bool grad_enabled = true;
constinit thread_local std::uint8_t autocast = 0;

}  // namespace detail

namespace {

template <class Change>
void change_modes(std::string_view purpose, const Change& change) {
  const detail::NoDeferralGuard no_deferral;
  const detail::StopTheWorldGuard world_guard(purpose);
  detail::Modes modes = detail::modes;
  change(modes);
  detail::modes = modes;
}

}  // namespace

bool GradMode::is_enabled() { return detail::grad_enabled; }

void GradMode::set_enabled(bool enabled) { detail::grad_enabled = enabled; }

void set_num_threads(int count) {
  constexpr int kMaxThreads = 4096;
  if (count < 1 || count > kMaxThreads)
    fail("set_num_threads: {} is not between 1 and {}", count, kMaxThreads);
  change_modes("set_num_threads",
               [&](detail::Modes& modes) { modes.threads = static_cast<std::int16_t>(count); });
}

void use_deterministic_algorithms(bool on) {
  change_modes("use_deterministic_algorithms",
               [&](detail::Modes& modes) { modes.deterministic = on; });
}

bool are_deterministic_algorithms_enabled() { return detail::modes.load().deterministic; }

bool autograd::AnomalyMode::is_enabled() {
  return detail::modes.load(std::memory_order_relaxed).detects_nan;
}

void autograd::AnomalyMode::set_enabled(bool enabled) {
  change_modes("AnomalyMode::set_enabled",
               [&](detail::Modes& modes) { modes.detects_nan = enabled; });
}

void cuda::allow_tf32(Tf32 ops) {
  change_modes("allow_tf32", [&](detail::Modes& modes) {
    modes.tf32_matmul = ops.matmul;
    modes.tf32_convolution = ops.convolution;
  });
}

cuda::Tf32 cuda::allowed_tf32() {
  const detail::Modes modes = detail::modes;
  return {modes.tf32_matmul, modes.tf32_convolution};
}

}  // namespace rote
