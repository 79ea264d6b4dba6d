#include "runtime/profiler/collector.h"

#include <algorithm>
#include <bit>

namespace rote::detail {
namespace {

constexpr std::int64_t kMaxSampleIntervalNs = 20'000'000;
// Exceeds the depth of a GPU's launch queue.
constexpr std::size_t kMaxPendingKernels = 1 << 13;

template <class T>
std::uintptr_t get_address(const T* object) {
  return reinterpret_cast<std::uintptr_t>(object);
}

std::string_view get_miss_cause(RemovalReason reason) {
  constexpr std::string_view kCauses[] = {"eviction", "finalize", "registration", "new thread"};
  return kCauses[static_cast<std::size_t>(reason)];
}

void copy(const ProfileBuffer::Sample& from, ProfileBuffer::Sample& to) {
  using Sample = ProfileBuffer::Sample;
  for (const auto member :
       {&Sample::time, &Sample::hits, &Sample::misses, &Sample::live_bytes, &Sample::pooled_bytes})
    (to.*member).set((from.*member).get());
}

}  // namespace

ProfileCollector::ProfileCollector(const StopTheWorldGuard& world_guard) {
  for (CacheState* cache : get_all_caches())
    cache->for_each_entry(world_guard,
                          [&](const CacheEntry& entry) { count_stored(*cache, entry); });
}

Row& ProfileCollector::get_lookup_row(const CacheState& cache, Words key) {
  const std::string& subject = get_key_subject(cache, key);
  return writer_.get_cached_row({get_address(&cache), get_address(&subject)}, [&]() -> Row& {
    return writer_.row(RowKind::Lookups, {cache.name(), subject});
  });
}

Row& ProfileCollector::get_call_row(const OpTimer::Timing& call) {
  return writer_.get_cached_row(
      {get_address(call.op), get_address(call.kernel.begin()), call.device.bit()}, [&]() -> Row& {
        devices_ |= call.device.bit();
        return writer_.row(RowKind::Calls, {call.op->name(), call.kernel, to_string(call.device)});
      });
}

void ProfileCollector::count_hit(const CacheState& cache, Words key) {
  get_lookup_row(cache, key)[LookupCounts::Hits].add(1);
}

void ProfileCollector::count_miss(const CacheState& cache, Words key) {
  get_lookup_row(cache, key)[LookupCounts::Misses].add(1);
  history_->attribute_miss(cache, key);
}

void ProfileCollector::charge_miss(const CacheState& cache, Words key, std::int64_t nanoseconds) {
  get_lookup_row(cache, key)[LookupCounts::Time].add(nanoseconds);
  history_->charge(cache, key, nanoseconds);
}

void ProfileCollector::count_stored(const CacheState& cache, const CacheEntry& entry) {
  Row& row = get_lookup_row(cache, entry.key);
  row[LookupCounts::Entries].add(1);
  row[LookupCounts::Bytes].add(entry.dependencies.bytes);
  // Tables are per thread, so while this entry exists only another thread can miss its key.
  history_->set_next_cause(cache, entry.key, get_miss_cause(RemovalReason::ThreadEnded));
}

void ProfileCollector::count_dropped(const CacheState& cache, const CacheEntry& entry,
                                     RemovalReason reason) {
  Row& row = get_lookup_row(cache, entry.key);
  row[LookupCounts::Entries].add(-1);
  row[LookupCounts::Bytes].add(-entry.dependencies.bytes);
  if (reason != RemovalReason::ThreadEnded)
    row[reason == RemovalReason::Evicted ? LookupCounts::Evictions : LookupCounts::Invalidations]
        .add(1);
  history_->set_next_cause(cache, entry.key, get_miss_cause(reason));
}

void ProfileCollector::count_call(const OpTimer::Timing& call) {
  Row& row = get_call_row(call);
  row[CallCounts::Calls].add(1);
  row[CallCounts::Parallel].add(call.is_parallel ? 1 : 0);
  row[CallCounts::Copies].add(call.copies);
  row[CallCounts::DispatchTime].add(call.in_dispatch);
  row[CallCounts::KernelTime].add(call.in_kernel);
  row[CallCounts::CopyTime].add(call.in_copies);
  writer_.add_span(row, call.start, call.end, call.missed);
  if (call.device.is_cuda()) collect_kernel_times();
}

void ProfileCollector::defer_kernel_time(const OpTimer::Timing& call, const TimedKernel& kernel) {
  Row& row = get_call_row(call);
  const std::scoped_lock lock(mutex_);
  if (pending_kernels_.size() < kMaxPendingKernels) pending_kernels_.emplace_back(&row, kernel);
}

void ProfileCollector::collect_kernel_times() {
  const std::scoped_lock lock(mutex_);
  while (!pending_kernels_.empty() && pending_kernels_.front().second.end->is_complete()) {
    const auto [row, kernel] = std::move(pending_kernels_.front());
    pending_kernels_.pop_front();
    (*row)[CallCounts::KernelTime].add(
        static_cast<std::uint64_t>(1e6 * kernel.start->milliseconds_until(*kernel.end)));
  }
}

void ProfileCollector::sample(std::int64_t now) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  next_sample_.set(now + std::min(timeline_interval_, kMaxSampleIntervalNs));
  if (!pending_directory_.empty()) writer_.publish(std::exchange(pending_directory_, {}));
  for (const CacheState* cache : get_all_caches()) {
    Row& row = writer_.row(RowKind::Limits, {cache->name()});
    row[LimitCounts::Entries].set(cache->limits().entries);
    row[LimitCounts::Bytes].set(cache->limits().bytes);
  }
  MemoryStats all;
  for (std::uint64_t left = devices_; left != 0; left &= left - 1) {
    const int bit = std::countr_zero(left);
    const Device device(static_cast<DeviceType>(bit / Device::kMaxPerType),
                        bit % Device::kMaxPerType);
    const MemoryStats stats = memory_stats(device);
    Row& row = writer_.row(RowKind::Memory, {to_string(device)});
    row[MemoryCounts::Live].set(stats.live_bytes);
    row[MemoryCounts::Pooled].set(stats.pooled_bytes);
    row[MemoryCounts::Peak].set(stats.peak_bytes);
    all.live_bytes += stats.live_bytes;
    all.pooled_bytes += stats.pooled_bytes;
  }
  writer_.buffer().latest.set(now);
  if (now >= next_on_timeline_) extend_timeline(now, all);
}

// When the timeline is full, keeps every second sample and doubles the sampling interval.
void ProfileCollector::extend_timeline(std::int64_t now, const MemoryStats& memory) {
  ProfileBuffer& buffer = writer_.buffer();
  std::size_t count = buffer.sample_count.get();
  if (count == buffer.samples.size()) {
    count /= 2;
    for (std::size_t i = 0; i < count; ++i) copy(buffer.samples[2 * i + 1], buffer.samples[i]);
    timeline_interval_ *= 2;
  }
  next_on_timeline_ = now + timeline_interval_;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  for (std::size_t i = 0; i < buffer.row_count; ++i) {
    Row& row = buffer.rows[i];
    const auto [start, length] = row.names[0];
    if (row.kind != RowKind::Lookups || std::string_view(&buffer.text[start], length) != "plan")
      continue;
    hits += row[LookupCounts::Hits].get();
    misses += row[LookupCounts::Misses].get();
  }
  ProfileBuffer::Sample& sample = buffer.samples[count];
  sample.time.set(now);
  sample.hits.set(hits);
  sample.misses.set(misses);
  sample.live_bytes.set(memory.live_bytes);
  sample.pooled_bytes.set(memory.pooled_bytes);
  buffer.sample_count.set(count + 1);
}

void ProfileCollector::reset_after_fork(std::string directory) {
  writer_.reset_after_fork();
  history_.emplace(writer_);
  devices_ = Device(kCPU).bit();
  next_sample_.set(0);
  pending_kernels_.clear();
  pending_directory_ = std::move(directory);
}

}  // namespace rote::detail
