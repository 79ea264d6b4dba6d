// Helpers for the multi-rank tests.
#pragma once

#include <rote/distributed.h>

#include "tests/support/support.h"

namespace rote::test {

inline bool is_last_rank() { return distributed::rank() == distributed::world_size() - 1; }

/// Returns random values that depend only on `seed`, so every rank can compute them.
inline Tensor shared_randn(IntArrayRef sizes, std::uint64_t seed, Dtype dtype = kFloat64) {
  const SeedGuard seed_guard(seed);
  return randn(sizes, dtype);
}

inline Tensor get_local_rows(const Tensor& all) {
  const auto [first, end] = distributed::share_of(all.size(0));
  return all.slice(0, first, end);
}

inline void check_same_on_all_ranks(const Tensor& tensor) {
  for (const Tensor& other : distributed::all_gather(tensor.to_dense()))
    CHECK_SAME(other, tensor.to_dense());
}

}  // namespace rote::test
