// Settings that plans depend on.
#pragma once

#include <atomic>
#include <cstdint>

namespace rote::detail {

struct alignas(8) Modes {
  std::int16_t threads = 0;  ///< Zero selects the default: the number of cores.
  bool deterministic = false;
  bool tf32_matmul = false;
  bool tf32_convolution = false;
  bool detects_nan = false;
  std::uint8_t unused[2] = {};  ///< A key stores its length in these bytes.
};

/// Written only while the world is stopped, so constant during a call. See Note [Safepoints].
extern constinit std::atomic<Modes> modes;

[[gnu::tls_model("initial-exec")]] extern constinit thread_local bool grad_enabled;
/// 0 if autocast is disabled, 1 for float16 and 2 for bfloat16.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local std::uint8_t autocast;

}  // namespace rote::detail
