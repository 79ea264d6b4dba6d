#include "cache/fallbacks.h"

#include <map>
#include <mutex>

#include "base/fail.h"
#include "base/log.h"
#include "base/threads.h"
#include "cache/observer.h"
#include "rote/caches.h"

namespace rote {
namespace {

constexpr std::string_view kCauseSeparator = ": ";

struct Counts {
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, std::uint64_t> calls;
};

Counts& counts() {
  static auto* const instance = new Counts;
  return *instance;
}

}  // namespace

void detail::count_fallback(std::string op, std::string signature) {
  const InlineCallScope call_scope;
  if (cache_observer != nullptr) cache_observer->on_fallback(op, signature);
  const std::scoped_lock lock(counts().mutex);
  auto& [kind, calls] = *counts().calls.try_emplace({std::move(op), std::move(signature)}).first;
  if (++calls == 1)
    logging::write(logging::Level::Warn,
                   formatted("{}({}) has no sparse kernel, and works on dense copies", kind.first,
                             kind.second));
}

std::string detail::format_vendor_cause(std::string_view library, std::string_view reason) {
  return formatted("{}{}{}", library, kCauseSeparator, reason);
}

std::optional<detail::VendorCause> detail::parse_vendor_cause(std::string_view signature) {
  const std::size_t index = signature.find(kCauseSeparator);
  if (index == std::string_view::npos) return std::nullopt;
  return VendorCause{std::string(signature.substr(0, index)),
                     std::string(signature.substr(index + kCauseSeparator.size()))};
}

void detail::count_vendor_fallback(std::string_view op, std::string_view cause) {
  const InlineCallScope call_scope;
  if (cache_observer != nullptr) cache_observer->on_fallback(op, cause);
}

std::vector<FallbackStats> fallback_stats() {
  const detail::InlineCallScope call_scope;
  const std::scoped_lock lock(counts().mutex);
  std::vector<FallbackStats> stats;
  for (const auto& [kind, calls] : counts().calls)
    stats.push_back({kind.first, kind.second, calls});
  return stats;
}

}  // namespace rote
