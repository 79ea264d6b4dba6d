#include "runtime/profiler/miss_history.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "base/fail.h"

namespace rote::detail {
namespace {

constexpr std::string_view kNotStored = "not stored";
constexpr std::size_t kMaxKeyHistories = 1 << 16;
constexpr std::size_t kMaxRecentKeys = 256;
constexpr std::size_t kMaxRecentWords = 1 << 15;
constexpr std::size_t kMaxTotalValues = 1 << 18;

// Returns the number of differing words, capped at `limit`. A key of another length is farther than
// any key of the same length.
std::size_t distance(Words a, Words b, std::size_t limit) {
  if (a.size() != b.size())
    return a.size() + std::max(a.size(), b.size()) - std::min(a.size(), b.size());
  std::size_t differing = 0;
  for (std::size_t i = 0; i < a.size() && differing < limit; ++i) differing += a[i] != b[i] ? 1 : 0;
  return differing;
}

const std::vector<std::uint64_t>* find_nearest_key(
    Words key, const std::deque<std::vector<std::uint64_t>>& others) {
  const std::vector<std::uint64_t>* nearest = nullptr;
  std::size_t min_distance = SIZE_MAX;
  for (auto other = others.begin(); other != others.end() && min_distance > 1; ++other) {
    const std::size_t key_distance = distance(key, *other, min_distance);
    if (key_distance < min_distance)
      std::tie(nearest, min_distance) = std::pair(&*other, key_distance);
  }
  return nearest;
}

KeyFields get_key_fields(const CacheState& cache, Words key) {
  if (cache.reader() != nullptr) return cache.reader()->fields(key);
  KeyFields fields = {{"length", key.size()}};
  for (std::size_t i = 0; i < key.size(); ++i) fields.emplace_back(formatted("word {}", i), key[i]);
  return fields;
}

}  // namespace

const std::string& get_key_subject(const CacheState& cache, Words key) {
  static const auto* const unknown = new std::string;
  return cache.reader() != nullptr ? cache.reader()->subject(key) : *unknown;
}

MissHistory::KeyHistory& MissHistory::get_key_history(const CacheState& cache, Words key) {
  const std::uint64_t hash =
      XXH3_64bits_withSeed(key.data(), key.size() * sizeof(std::uint64_t), cache.id());
  if (key_histories_[0].size() >= kMaxKeyHistories)
    key_histories_[1] = std::exchange(key_histories_[0], {});
  const auto [history, is_new] = key_histories_[0].try_emplace(hash);
  if (const auto older = key_histories_[1].find(hash); is_new && older != key_histories_[1].end())
    history->second = older->second;
  return history->second;
}

void MissHistory::add_recent_key(const CacheState& cache, Words key) {
  Recent& recent = recent_[{&cache, &get_key_subject(cache, key)}];
  recent.words += recent.keys.emplace_front(key.vec()).size();
  while (recent.keys.size() > kMaxRecentKeys ||
         (recent.words > kMaxRecentWords && recent.keys.size() > 1)) {
    recent.words -= recent.keys.back().size();
    recent.keys.pop_back();
  }
}

Row& MissHistory::attribute_to_changed_field(const CacheState& cache, Words key) {
  const std::string& subject = get_key_subject(cache, key);
  if (const auto* nearest = find_nearest_key(key, recent_[{&cache, &subject}].keys)) {
    const KeyFields nearest_fields = get_key_fields(cache, *nearest);
    auto next = nearest_fields.begin();
    for (const auto& [name, value] : get_key_fields(cache, key)) {
      // Fields common to both keys appear in the same order.
      const auto other =
          std::ranges::find(next, nearest_fields.end(), name, &KeyFields::value_type::first);
      if (other == nearest_fields.end()) continue;
      next = other + 1;
      if (other->second == value) continue;
      Row& row = writer_.row(RowKind::Cause, {cache.name(), subject, "changed", name});
      std::unordered_set<std::uint64_t>& seen = values_[&row];
      for (const std::uint64_t field_value : {other->second, value}) {
        if (seen.size() < MissCause::kMaxValues && value_count_ < kMaxTotalValues)
          value_count_ += seen.insert(field_value).second ? 1 : 0;
      }
      row[CauseCounts::Values].set(seen.size());
      return row;
    }
  }
  return writer_.row(RowKind::Cause, {cache.name(), subject, "first use"});
}

void MissHistory::attribute_miss(const CacheState& cache, Words key) {
  const std::scoped_lock lock(mutex_);
  KeyHistory& history = get_key_history(cache, key);
  std::string_view cause = cache_mode() == CacheMode::Off ? "cache off" : history.next_cause;
  // Another thread may still be computing the entry.
  if (cause == kNotStored && history.missed_by != &this_thread()) cause = "new thread";
  Row& row = cause.empty()
                 ? attribute_to_changed_field(cache, key)
                 : writer_.row(RowKind::Cause, {cache.name(), get_key_subject(cache, key), cause});
  if (history.next_cause.empty()) add_recent_key(cache, key);
  history = {kNotStored, &row, &this_thread()};
  row[CauseCounts::Misses].add(1);
}

void MissHistory::charge(const CacheState& cache, Words key, std::int64_t nanoseconds) {
  const std::scoped_lock lock(mutex_);
  if (Row* row = get_key_history(cache, key).latest_miss)
    (*row)[CauseCounts::Time].add(nanoseconds);
}

void MissHistory::set_next_cause(const CacheState& cache, Words key, std::string_view cause) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(get_key_history(cache, key).next_cause, cause).empty())
    add_recent_key(cache, key);
}

}  // namespace rote::detail
