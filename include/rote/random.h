#pragma once

#include "rote/tensor.h"

#pragma GCC visibility push(default)
namespace rote {

/// The RNG state is two int64 values, shared by all devices.
Tensor get_rng_state();
void set_rng_state(const Tensor& state);

/// Within the guard's scope, this thread uses a private RNG stream selected by `seed` and
/// `sequence`.
class SeedGuard {
 public:
  explicit SeedGuard(std::uint64_t seed, std::uint64_t sequence = 0);
  ~SeedGuard();
  SeedGuard(const SeedGuard&) = delete;
  SeedGuard& operator=(const SeedGuard&) = delete;

 private:
  std::optional<std::pair<std::uint64_t, std::uint64_t>> previous_;
};

}  // namespace rote
#pragma GCC visibility pop
