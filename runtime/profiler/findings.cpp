// Derives optimization advice (findings) from a profile.
#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "cache/fallbacks.h"
#include "runtime/profiler/buffer.h"

namespace rote {
namespace {

constexpr std::size_t kMaxFindings = 6;
// The layers of a model alone account for a few distinct values per field.
constexpr std::uint64_t kManyValues = 10;
constexpr std::uint64_t kManyCalls = 1000;

bool mentions(const MissCause& cause, std::string_view word) { return cause.field.contains(word); }

// Returns an empty string if no change is needed. Causes with the same remedy form one finding.
std::string suggest_remedy(const MissCause& cause, const Profile& profile) {
  const LookupProfile cache = profile.cache(cause.cache);
  if (cause.cause == "cache off") return "Unset ROTE_CACHE, or leave set_cache_mode on.";
  if (cause.cause == "finalize")
    return "Call finalize once, when the device is no longer needed; trim_memory frees memory and "
           "keeps the caches.";
  if (cause.cause == "registration") return "Register ops and kernels once, before the loop.";
  if (cause.cause == "eviction") {
    return formatted(
        "The cache is too small: raise its limits of {} entries and {} with "
        "set_cache_limits(\"{}\", ...).",
        cache.limits.entries, bytes_text(cache.limits.bytes), cause.cache);
  }
  if (cause.cause == "new thread" && cause.misses >= kManyValues)
    return "Each thread has its own caches: keep threads alive rather than starting new ones.";
  if (cause.values < kManyValues) return {};
  if (cause.cache == "capture")
    return "Each new shape or branch is a new trace: pad batches to a few fixed sizes.";
  if (mentions(cause, "extent") || mentions(cause, "rank"))
    return "Each new shape needs a new plan: pad batches to a few fixed sizes.";
  if (mentions(cause, "stride"))
    return "Each new layout needs a new plan: make the tensor contiguous().";
  return "Each new value needs a new entry: keep to a few.";
}

void find_misses(const Profile& profile, std::vector<Finding>& findings) {
  struct Group {
    const MissCause* worst = nullptr;
    std::set<std::string_view> ops;
    std::uint64_t misses = 0;
    double seconds = 0;
  };
  std::map<std::string, Group> by_remedy;
  for (const MissCause& cause : profile.causes) {
    const std::string remedy = suggest_remedy(cause, profile);
    // Method caches are consulted only during a plan cache miss, which already includes their time.
    const bool is_method = cause.cache == "type" || cause.cache == "storage" ||
                           cause.cache == "kernel" || cause.cache == "gradient";
    if (remedy.empty() || (is_method && cause.cause != "eviction")) continue;
    Group& group = by_remedy[remedy];
    if (group.worst == nullptr) group.worst = &cause;
    group.ops.insert(cause.op);
    group.misses += cause.misses;
    group.seconds += cause.seconds;
  }
  for (const auto& [remedy, group] : by_remedy) {
    if (group.misses < 2) continue;
    const std::size_t others = group.ops.size() - 1;
    findings.push_back(
        {formatted(
             "{}{}. That made {} misses of the {} cache.", group.worst->text(),
             others == 0 ? "" : formatted("; likewise {} more op{}", others, others > 1 ? "s" : ""),
             group.misses, group.worst->cache),
         remedy, group.seconds});
  }
}

// Calls are timed by kernel, not by cause, so this is the op's mean time on a GPU times `calls`.
double estimate_gpu_seconds(const Profile& profile, const std::string& op, std::uint64_t calls) {
  double seconds = 0;
  std::uint64_t all_calls = 0;
  for (const OpProfile& row : profile.ops) {
    if (row.op != op || row.device == "cpu") continue;
    seconds += row.dispatch_seconds + row.kernel_seconds;
    all_calls += row.calls;
  }
  return seconds * static_cast<double>(calls) / static_cast<double>(std::max(all_calls, calls));
}

void find_fallbacks(const Profile& profile, std::vector<Finding>& findings) {
  for (const auto& [op, signature, calls] : profile.fallbacks) {
    if (const auto cause = detail::parse_vendor_cause(signature)) {
      findings.push_back({formatted("{} fell back from {} in {} calls: {}", op, cause->library,
                                    calls, cause->reason),
                          "Another algorithm or Rote's own kernel ran, which may be slower. Try "
                          "sizes that are multiples of 8, or a newer version of the library.",
                          estimate_gpu_seconds(profile, op, calls)});
      continue;
    }
    double seconds = 0;
    for (const OpProfile& row : profile.ops) {
      if (row.op == op && row.kernel == "dense fallback")
        seconds += row.dispatch_seconds + row.kernel_seconds;
    }
    findings.push_back(
        {formatted("{}({}) has no sparse kernel, so {} calls fell back to dense copies.", op,
                   signature, calls),
         "Call to_dense() once, outside the loop, or use an op that has a sparse kernel.",
         seconds});
  }
}

void find_overheads(const Profile& profile, double run_seconds, std::vector<Finding>& findings) {
  double dispatch = 0;
  double kernels = 0;
  std::uint64_t calls = 0;
  for (const OpProfile& op : profile.ops) {
    dispatch += op.dispatch_seconds;
    kernels += op.kernel_seconds;
    calls += op.calls;
  }
  for (const OpProfile& op : profile.ops) {
    if (op.layout_copies < kManyValues || op.copy_seconds < 0.05 * (dispatch + kernels)) continue;
    findings.push_back({formatted("{} made {} copies of its operands for its '{}' kernel.", op.op,
                                  op.layout_copies, op.kernel),
                        "Keep them in the form that it takes: images channels last, other tensors "
                        "contiguous, and all in one dtype.",
                        op.copy_seconds});
  }
  if (calls < kManyCalls) return;
  const double on_hits = dispatch - profile.cache("plan").miss_seconds;
  if (on_hits > kernels / 2) {
    findings.push_back({formatted("The calls are small: a kernel takes {} on average.",
                                  seconds_text(kernels / static_cast<double>(calls))),
                        "Use larger batches, fuse() element-wise ops, or capture() the step.",
                        on_hits});
  }
  const double outside = run_seconds - dispatch - kernels;
  // Startup and the profiler's per-call overhead also count as time outside ops.
  if (outside > 0.5 && outside > run_seconds / 2 && outside > 2 * dispatch) {
    findings.push_back(
        {formatted("{:.0f}% of the time is outside Rote's ops.", 100 * outside / run_seconds),
         "Find it with ProfileScope. If it is loading data, give the loader workers.", outside});
  }
}

}  // namespace

std::string MissCause::text() const {
  static const auto* const phrases =
      new std::map<std::string, std::string>{{"eviction", "its entry had been evicted"},
                                             {"finalize", "finalize had dropped its entry"},
                                             {"registration", "its entry had been outdated"},
                                             {"new thread", "first use on this thread"},
                                             {"cache off", "the caches are off"},
                                             {"not stored", "the earlier attempt stored nothing"}};
  const std::string subject = op.empty() ? cache : op;
  if (cause == "changed")
    return formatted("{}: {} took {}{} values", subject, field, values >= kMaxValues ? "over " : "",
                     values);
  return formatted("{}: {}", subject, phrases->contains(cause) ? phrases->at(cause) : cause);
}

std::vector<Finding> detail::compute_findings(const Profile& profile, double overhead_seconds) {
  std::vector<Finding> findings;
  find_misses(profile, findings);
  find_fallbacks(profile, findings);
  find_overheads(profile, profile.seconds - overhead_seconds, findings);
  std::ranges::stable_sort(findings, std::greater(), &Finding::seconds);
  findings.resize(std::min(findings.size(), kMaxFindings));
  return findings;
}

}  // namespace rote
