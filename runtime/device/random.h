#pragma once

#include <cstdint>
#include <vector>

#include "runtime/device/philox.h"

namespace rote::detail {

/// Returns a stream that is unique until the next `manual_seed`. Requires a call scope.
[[gnu::visibility("default")]] RandomStream next_random_stream();

/// The number of random streams that this thread has consumed.
extern constinit thread_local std::uint64_t random_stream_count;

/// For the guard's lifetime, appends this thread's random streams to `streams`, or, if `replays`,
/// reads them back from it.
class RngReplayGuard {
 public:
  RngReplayGuard(std::vector<RandomStream>& streams, bool replays);
  ~RngReplayGuard();
  RngReplayGuard(const RngReplayGuard&) = delete;
  RngReplayGuard& operator=(const RngReplayGuard&) = delete;

  RandomStream next();

 private:
  std::vector<RandomStream>& streams_;
  bool replays_;
  std::size_t position_ = 0;
  RngReplayGuard* outer_;
};

}  // namespace rote::detail
