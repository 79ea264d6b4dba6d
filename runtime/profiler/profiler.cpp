// Starts and stops profilers, and forwards cache events to them.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>

#include "runtime/dispatch/mode_stack.h"
#include "runtime/profiler/collector.h"

namespace rote {
namespace detail {
namespace {

std::vector<ProfileCollector*>& get_mutable_collectors() {
  static auto* const all = new std::vector<ProfileCollector*>;
  return *all;
}

// Indexed by cache id, modulo the size. A collision can only distort the times of nested misses.
constinit thread_local std::array<std::int64_t, 16> miss_starts = {};

class CacheEventForwarder final : public CacheObserver {
  void on_hit(const CacheState& cache, Words key) override {
    for_each_collector([&](ProfileCollector& collector) { collector.count_hit(cache, key); });
  }
  void on_miss(const CacheState& cache, Words key) override {
    if (cache.name() == "plan") ++thread_counts.plan_misses;
    get_miss_start(cache) =
        run_as_overhead([&](ProfileCollector& collector) { collector.count_miss(cache, key); });
  }
  void on_computed(const CacheState& cache, Words key) override {
    const std::int64_t time =
        clock_now() - thread_counts.profiler_overhead_ns - get_miss_start(cache);
    run_as_overhead([&](ProfileCollector& collector) { collector.charge_miss(cache, key, time); });
  }
  void on_stored(const CacheState& cache, const CacheEntry& entry) noexcept override {
    run_as_overhead([&](ProfileCollector& collector) { collector.count_stored(cache, entry); });
  }
  void on_dropped(const CacheState& cache, const CacheEntry& entry,
                  RemovalReason reason) noexcept override {
    run_as_overhead(
        [&](ProfileCollector& collector) { collector.count_dropped(cache, entry, reason); });
  }
  void on_fallback(std::string_view op, std::string_view signature) override {
    ++thread_counts.fallbacks;
    for_each_collector([&](ProfileCollector& collector) {
      collector.writer().row(RowKind::Fallbacks, {op, signature})[0].add(1);
    });
  }

  static std::int64_t& get_miss_start(const CacheState& cache) {
    return miss_starts[cache.id() % miss_starts.size()];
  }

  // Runs `fn` on each collector and counts the time as profiler overhead. Returns the thread's
  // clock excluding overhead, which does not advance during this call.
  template <class Fn>
  static std::int64_t run_as_overhead(const Fn& fn) {
    const std::int64_t start_time = clock_now() - thread_counts.profiler_overhead_ns;
    for_each_collector(fn);
    const std::int64_t elapsed = clock_now() - start_time - thread_counts.profiler_overhead_ns;
    thread_counts.profiler_overhead_ns += elapsed;
    for (ProfileCollector* collector : get_collectors())
      collector->writer().buffer().profiler_overhead_ns.add(elapsed);
    return start_time;
  }
};

constinit CacheEventForwarder event_forwarder;

std::unique_ptr<ProfileCollector> start_collector() {
  const StopTheWorldGuard world_guard("starting a profiler");
  auto collector = std::make_unique<ProfileCollector>(world_guard);
  get_mutable_collectors().push_back(collector.get());
  set_cache_observer(world_guard, &event_forwarder);
  ++slow_path_count;
  return collector;
}

// The profile requested by ROTE_PROFILE, which has process lifetime.
struct EnvironmentProfile {
  ProfileCollector* collector;
  std::string directory;
};
constinit const EnvironmentProfile* environment_profile = nullptr;

[[maybe_unused]] const bool kStarted = [] {
  const char* directory = std::getenv("ROTE_PROFILE");
  if (directory == nullptr || *directory == '\0') return false;
  // This runs during static initialization, where an exception would terminate the program.
  try {
    environment_profile = new EnvironmentProfile{start_collector().release(), directory};
    environment_profile->collector->writer().publish(directory);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rote: ignoring ROTE_PROFILE: %s\n", error.what());
    return false;
  }
  pthread_atfork(nullptr, nullptr, [] {
    environment_profile->collector->reset_after_fork(environment_profile->directory);
  });
  return std::atexit([] {
           const InlineCallScope call_scope;
           if (!is_forked_child())
             for_each_collector([](ProfileCollector& collector) { collector.sample(clock_now()); });
         }) == 0;
}();

}  // namespace

constinit thread_local ThreadCounts thread_counts = {};

const std::vector<ProfileCollector*>& get_collectors() { return get_mutable_collectors(); }

}  // namespace detail

using namespace detail;

Profiler::Profiler() : collector_(start_collector()) {}

Profiler::~Profiler() {
  const StopTheWorldGuard world_guard("ending a profiler");
  std::erase(get_mutable_collectors(), collector_.get());
  if (get_mutable_collectors().empty()) set_cache_observer(world_guard, nullptr);
  --slow_path_count;
}

Profile Profiler::profile(Spans spans) const {
  const InlineCallScope call_scope;
  collector_->collect_kernel_times();
  collector_->sample(clock_now());
  return aggregate_profile(&collector_->writer().buffer(), spans);
}

ProfileScope::ProfileScope(std::string_view name) {
  if (!needs_slow_path()) return;
  name_ = name;
  calls_before_ = thread_counts.calls;
  misses_before_ = thread_counts.plan_misses;
  start_ = clock_now();
}

ProfileScope::~ProfileScope() {
  if (start_ == 0) return;
  const std::int64_t end = clock_now();
  const InlineCallScope call_scope;
  for_each_collector([&](ProfileCollector& collector) {
    if (start_ < static_cast<std::int64_t>(collector.writer().buffer().start.get())) return;
    Row& row = collector.writer().row(RowKind::Scope, {name_});
    row[ScopeCounts::Runs].add(1);
    row[ScopeCounts::Calls].add(thread_counts.calls - calls_before_);
    row[ScopeCounts::Misses].add(thread_counts.plan_misses - misses_before_);
    row[ScopeCounts::Time].add(end - start_);
    collector.writer().add_span(row, start_, end, false);
  });
}

}  // namespace rote
