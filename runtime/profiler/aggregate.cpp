// Aggregates the profile buffers of one or more processes into a Profile.
#include <algorithm>
#include <deque>
#include <map>

#include "base/file.h"
#include "runtime/profiler/buffer.h"

namespace rote {
namespace detail {
namespace {

using Names = std::array<std::string, Row::kNames>;
using Counts = std::array<std::uint64_t, Row::kCounts>;
using Totals = std::map<std::pair<RowKind, Names>, Counts>;

double to_seconds(std::uint64_t nanoseconds) {
  return static_cast<double>(static_cast<std::int64_t>(nanoseconds)) / 1e9;
}

std::size_t row_count(const ProfileBuffer& buffer) {
  return std::min<std::size_t>(buffer.row_count, buffer.rows.size());
}

Names get_row_names(const ProfileBuffer& buffer, const Row& row) {
  const std::string_view text(buffer.text.data(), buffer.text.size());
  Names names;
  for (std::size_t i = 0; i < names.size(); ++i)
    names[i] = text.substr(row.names[i].start, row.names[i].length);
  return names;
}

void add_rows(const ProfileBuffer& buffer, Totals& totals) {
  for (const Row& row : ArrayRef<Row>(buffer.rows.data(), row_count(buffer))) {
    if (std::ranges::none_of(row.counts, &Counter::get)) continue;
    Counts& total = totals[{row.kind, get_row_names(buffer, row)}];
    for (std::size_t i = 0; i < total.size(); ++i) {
      // A count can be negative, because a forked child removes entries that its parent counted.
      const auto count = static_cast<std::uint64_t>(
          std::max<std::int64_t>(static_cast<std::int64_t>(row.counts[i].get()), 0));
      const bool is_additive =
          row.kind != RowKind::Limits && (row.kind != RowKind::Cause || i != CauseCounts::Values);
      total[i] = is_additive ? total[i] + count : std::max(total[i], count);
    }
  }
}

void add_lookups(LookupProfile& to, const Counts& counts) {
  to.hits += counts[LookupCounts::Hits];
  to.misses += counts[LookupCounts::Misses];
  to.evictions += counts[LookupCounts::Evictions];
  to.invalidations += counts[LookupCounts::Invalidations];
  to.entries += counts[LookupCounts::Entries];
  to.bytes += counts[LookupCounts::Bytes];
  to.miss_seconds += to_seconds(counts[LookupCounts::Time]);
}

LookupProfile& get_or_add_cache(Profile& profile, const std::string& name) {
  const auto found = std::ranges::find(profile.caches, name, &CacheStats::name);
  if (found != profile.caches.end()) return *found;
  profile.caches.emplace_back().name = name;
  return profile.caches.back();
}

void add_total(Profile& profile, RowKind kind, const Names& names, const Counts& counts) {
  switch (kind) {
    case RowKind::Lookups:
      add_lookups(get_or_add_cache(profile, names[0]), counts);
      add_lookups(profile.lookups.emplace_back(), counts);
      profile.lookups.back().name = names[0];
      profile.lookups.back().op = names[1];
      break;
    case RowKind::Limits:
      get_or_add_cache(profile, names[0]).limits = {counts[LimitCounts::Entries],
                                                    counts[LimitCounts::Bytes]};
      break;
    case RowKind::Cause:
      profile.causes.push_back({names[0], names[1], names[2], names[3], counts[CauseCounts::Values],
                                counts[CauseCounts::Misses],
                                to_seconds(counts[CauseCounts::Time])});
      break;
    case RowKind::Calls:
      profile.ops.push_back(
          {names[0], names[1], names[2], counts[CallCounts::Calls], counts[CallCounts::Parallel],
           counts[CallCounts::Copies], to_seconds(counts[CallCounts::DispatchTime]),
           to_seconds(counts[CallCounts::KernelTime]), to_seconds(counts[CallCounts::CopyTime])});
      break;
    case RowKind::Fallbacks: profile.fallbacks.push_back({names[0], names[1], counts[0]}); break;
    case RowKind::Scope:
      profile.scopes.push_back({names[0], counts[ScopeCounts::Runs], counts[ScopeCounts::Calls],
                                counts[ScopeCounts::Misses],
                                to_seconds(counts[ScopeCounts::Time])});
      break;
    case RowKind::Trace:
      profile.traces.push_back({names[0], names[1], names[2], counts[TraceCounts::Runs],
                                counts[TraceCounts::Recorded], counts[TraceCounts::Launched],
                                counts[TraceCounts::Compilations],
                                to_seconds(counts[TraceCounts::CompileTime])});
      break;
    case RowKind::Memory:
      profile.memory.push_back({names[0], counts[MemoryCounts::Live], counts[MemoryCounts::Pooled],
                                counts[MemoryCounts::Peak]});
      break;
  }
}

// Merges the timelines. Each process's values hold until its next sample.
std::vector<ProfileSample> merge_timelines(ArrayRef<const ProfileBuffer*> buffers,
                                           std::uint64_t start) {
  std::multimap<std::uint64_t,
                std::pair<const ProfileBuffer::Sample*, const ProfileBuffer::Sample*>>
      changes;
  for (const ProfileBuffer* buffer : buffers) {
    const std::size_t count =
        std::min<std::size_t>(buffer->sample_count.get(), buffer->samples.size());
    for (std::size_t i = 0; i < count; ++i) {
      const ProfileBuffer::Sample& sample = buffer->samples[i];
      changes.emplace(sample.time.get(), std::pair(&sample, i > 0 ? &sample - 1 : nullptr));
    }
  }
  std::vector<ProfileSample> timeline;
  ProfileSample all;
  for (const auto& [time, samples] : changes) {
    const auto change = [&samples = samples](Counter ProfileBuffer::Sample::* member) {
      return (samples.first->*member).get() -
             (samples.second != nullptr ? (samples.second->*member).get() : 0);
    };
    all = {to_seconds(time - start), all.hits + change(&ProfileBuffer::Sample::hits),
           all.misses + change(&ProfileBuffer::Sample::misses),
           all.live_bytes + change(&ProfileBuffer::Sample::live_bytes),
           all.pooled_bytes + change(&ProfileBuffer::Sample::pooled_bytes)};
    timeline.push_back(all);
  }
  return timeline;
}

void add_spans(const ProfileBuffer& buffer, std::uint64_t start, std::vector<ProfileSpan>& spans) {
  const std::size_t count = std::min<std::size_t>(buffer.span_count.get(), buffer.spans.size());
  for (const ProfileBuffer::Span& span :
       ArrayRef<ProfileBuffer::Span>(buffer.spans.data(), count)) {
    const std::uint64_t packed_info = span.packed_info.get();
    const std::size_t row = (packed_info & UINT32_MAX) >> 1;
    if (packed_info == 0 || row >= row_count(buffer)) continue;
    Names names = get_row_names(buffer, buffer.rows[row]);
    spans.push_back(
        {std::move(names[0]), std::move(names[1]), static_cast<std::int64_t>(buffer.process.get()),
         static_cast<std::int64_t>(packed_info >> 32), to_seconds(span.start.get() - start),
         to_seconds(span.length.get()), (packed_info & 1) != 0});
  }
}

template <class List, class Cost>
void sort_by_cost(List& list, const Cost& cost) {
  std::ranges::stable_sort(list, std::greater(), cost);
}

}  // namespace

Profile aggregate_profile(ArrayRef<const ProfileBuffer*> buffers, Spans spans) {
  Profile profile;
  if (buffers.empty()) return profile;
  Totals totals;
  std::uint64_t start = UINT64_MAX;
  std::uint64_t end = 0;
  std::uint64_t profiler_overhead_ns = 0;
  for (const ProfileBuffer* buffer : buffers) {
    add_rows(*buffer, totals);
    profiler_overhead_ns += buffer->profiler_overhead_ns.get();
    start = std::min(start, buffer->start.get());
    end = std::max(end, buffer->latest.get());
  }
  profile.seconds = to_seconds(end - start);
  for (const auto& [row, counts] : totals) add_total(profile, row.first, row.second, counts);
  profile.timeline = merge_timelines(buffers, start);
  for (const ProfileBuffer* buffer : buffers) {
    if (spans == Spans::With) add_spans(*buffer, start, profile.spans);
  }
  std::ranges::sort(profile.spans, {}, &ProfileSpan::start_seconds);
  sort_by_cost(profile.caches,
               [](const LookupProfile& cache) { return cache.hits + cache.misses; });
  sort_by_cost(profile.lookups, &LookupProfile::miss_seconds);
  sort_by_cost(profile.causes, &MissCause::seconds);
  sort_by_cost(profile.ops,
               [](const OpProfile& op) { return op.dispatch_seconds + op.kernel_seconds; });
  sort_by_cost(profile.fallbacks, &FallbackStats::calls);
  sort_by_cost(profile.scopes, &ScopeProfile::seconds);
  sort_by_cost(profile.traces, &TraceProfile::recorded_kernels);
  profile.findings = compute_findings(profile, to_seconds(profiler_overhead_ns));
  return profile;
}

}  // namespace detail

LookupProfile Profile::cache(std::string_view name) const {
  const auto found = std::ranges::find(caches, name, &CacheStats::name);
  return found != caches.end() ? *found : LookupProfile();
}

Profile read_profile(const std::string& directory, Spans spans) {
  using detail::ProfileBuffer;
  return io::with_path_context("read the profile in", directory, [&] {
    std::deque<io::Mapping> files;
    std::vector<const ProfileBuffer*> buffers;
    for (const auto& entry : std::filesystem::directory_iterator(directory)) {
      if (entry.path().extension() != ProfileBuffer::kSuffix) continue;
      const std::string_view bytes = files.emplace_back(entry.path()).bytes();
      buffers.push_back(reinterpret_cast<const ProfileBuffer*>(bytes.data()));
      if (bytes.size() != sizeof(ProfileBuffer) || buffers.back()->layout != ProfileBuffer::kLayout)
        fail("the file was written by an incompatible version of Rote");
    }
    return detail::aggregate_profile(buffers, spans);
  });
}

}  // namespace rote
