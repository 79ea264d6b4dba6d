#include "runtime/device/random.h"

#include <mutex>
#include <optional>
#include <random>

#include "base/fail.h"
#include "base/threads.h"
#include "rote/creation.h"
#include "rote/random.h"

namespace rote {
namespace {

constinit std::mutex mutex;
constinit std::optional<detail::RandomStream> global_state;
constinit thread_local detail::RngReplayGuard* current_replay_guard = nullptr;

constinit thread_local std::optional<std::pair<std::uint64_t, std::uint64_t>> thread_state;

// Seeds the global generator on first use. The caller must hold `mutex`.
detail::RandomStream& get_global_state() {
  if (!global_state) {
    std::random_device entropy;
    global_state = {std::uniform_int_distribution<std::uint64_t>()(entropy), 0};
  }
  return *global_state;
}

detail::RandomStream advance_generator() {
  if (thread_state) return {thread_state->first, thread_state->second++};
  const std::scoped_lock lock(mutex);
  return {get_global_state().seed, get_global_state().draw++};
}

}  // namespace

void manual_seed(std::uint64_t seed) {
  const detail::InlineCallScope call_scope;
  const std::scoped_lock lock(mutex);
  global_state = {seed, 0};
}

Tensor get_rng_state() {
  const detail::InlineCallScope call_scope;
  const std::scoped_lock lock(mutex);
  return tensor(std::vector{static_cast<int64_t>(get_global_state().seed),
                            static_cast<int64_t>(get_global_state().draw)});
}

void set_rng_state(const Tensor& state) {
  if (state.dtype() != kInt64 || state.sizes() != 2)
    fail("set_rng_state: the state must be int64[2], not {}", state.spec());
  const detail::RandomStream stream = {state[0].item<std::uint64_t>(),
                                       state[1].item<std::uint64_t>()};
  const detail::InlineCallScope call_scope;
  const std::scoped_lock lock(mutex);
  global_state = stream;
}

// Philox hashes `seed` and `sequence` into a new seed, so the streams differ from `manual_seed`'s.
SeedGuard::SeedGuard(std::uint64_t seed, std::uint64_t sequence)
    : previous_(std::exchange(
          thread_state, std::pair(detail::RandomStream{seed, ~0UL}.block(sequence).pair(0), 0))) {}

SeedGuard::~SeedGuard() { thread_state = previous_; }

namespace detail {

constinit thread_local std::uint64_t random_stream_count = 0;

RandomStream next_random_stream() {
  ++random_stream_count;
  return current_replay_guard != nullptr ? current_replay_guard->next() : advance_generator();
}

RngReplayGuard::RngReplayGuard(std::vector<RandomStream>& streams, bool replays)
    : streams_(streams), replays_(replays), outer_(std::exchange(current_replay_guard, this)) {}

RngReplayGuard::~RngReplayGuard() { current_replay_guard = outer_; }

RandomStream RngReplayGuard::next() {
  if (!replays_)
    return streams_.emplace_back(outer_ != nullptr ? outer_->next() : advance_generator());
  if (position_ == streams_.size())
    fail("checkpoint: the recomputation makes more RNG calls than the {} of the forward pass",
         streams_.size());
  return streams_[position_++];
}

}  // namespace detail
}  // namespace rote
