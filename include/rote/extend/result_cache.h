#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "rote/caches.h"
#include "rote/extend/key.h"

#pragma GCC visibility push(default)
namespace rote {

/// The dependencies of a cached result, which determine when it is invalidated.
struct CacheDependencies {
  const void* subject = nullptr;  ///< The op whose registrations invalidate the result, if any.
  std::uint64_t devices = 0;      ///< `Device::bit` of each device whose `finalize` invalidates it.
  std::size_t bytes = 0;          ///< Memory owned by the result, beyond its own sizeof.
};

/// A `subject` meaning that a registration on any op invalidates the result.
inline constexpr char kEveryOp = 0;

/// The fields of a key as (name, value or hash of the value), most significant first.
using KeyFields = std::vector<std::pair<std::string, std::uint64_t>>;

/// Decodes a cache's keys, so that the profiler can name their subject and report how two differ.
struct KeyReader {
  /// Returns the key's subject, such as an op name. The string must have process lifetime.
  const std::string& (*subject)(ArrayRef<std::uint64_t> words);
  KeyFields (*fields)(ArrayRef<std::uint64_t> words);
};

namespace detail {

struct ThreadState;
class CacheState;

/// Base class for objects that are allocated from the pool.
struct Pooled {
  static void* operator new(std::size_t bytes) {
    return pool_allocate(bytes);
  }  // NOLINT(misc-new-delete-overloads)
  static void operator delete(void* block, std::size_t bytes) { pool_free(block, bytes); }
};

/// An object whose destruction can be deferred until the thread's outermost call returns.
struct Retirable : Pooled {
  virtual ~Retirable() = default;
  Retirable* next_retired = nullptr;
};

struct CacheEntry : Retirable {
  CacheEntry* next_in_bucket = nullptr;
  std::uint64_t hash = 0;
  bool is_referenced = false;
  CacheEntry* successor = nullptr;  ///< The entry that followed this one in the previous lookup.
  std::uint64_t successor_generation = 0;
  SmallVector<std::uint64_t, 16> key;
  CacheEntry* next_in_queue = nullptr;
  CacheDependencies dependencies;
};

/// The type-independent implementation of ResultCache.
class CacheCore {
 public:
  CacheCore(std::string name, CacheLimits limits, const KeyReader* reader);

  struct Probe {
    CacheEntry* entry;
    bool skip_verification;  ///< True for a hit that needs no verification.
  };
  Probe probe(ThreadState& thread, const Key& key) const;
  void insert(ThreadState& thread, const Key& key, std::unique_ptr<CacheEntry> entry) const;
  [[noreturn]] void fail_verification() const;
  CacheState& state() const { return *state_; }

 private:
  CacheState* state_;  // Never freed: threads may use it while the program exits.
};

}  // namespace detail

/// Marks this thread as inside a call: until the outermost scope ends, the thread's caches cannot
/// be cleared, and no entry that it has looked up is destroyed.
class CallScope {
 public:
  CallScope();
  ~CallScope();
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;

  detail::ThreadState& thread() const { return thread_; }

 private:
  detail::ThreadState& thread_;
};

/// A bounded cache of immutable results, with per-thread tables that share one budget. Instances
/// must have static storage duration. `Result` needs `==`, for ROTE_CACHE=verify.
template <class Result>
class ResultCache {
 public:
  explicit ResultCache(std::string name, CacheLimits limits = {}, const KeyReader* reader = nullptr)
      : core_(std::move(name), limits, reader) {}

  /// Returns the result for `key`, calling `compute(CacheDependencies&)` on a miss. The reference
  /// is valid until the outermost scope ends. If `compute` throws, nothing is stored.
  template <class Scope, class Compute>
  const Result& get(const Scope& scope, const Key& key, const Compute& compute) const {
    const auto [entry, skip_verification] = core_.probe(scope.thread(), key);
    if (skip_verification) [[likely]]
      return static_cast<Entry*>(entry)->result;
    return compute_on_miss(scope.thread(), key, static_cast<Entry*>(entry), compute);
  }

 private:
  struct Entry : detail::CacheEntry {
    template <class Compute>
    explicit Entry(const Compute& compute) : result(compute(dependencies)) {
      dependencies.bytes += sizeof(Entry);
    }
    const Result result;
  };

  template <class Compute>
  [[gnu::noinline]] const Result& compute_on_miss(detail::ThreadState& thread, const Key& key,
                                                  const Entry* hit, const Compute& compute) const {
    auto new_entry = std::make_unique<Entry>(compute);
    const Result& result = new_entry->result;
    if (hit == nullptr) {
      core_.insert(thread, key, std::move(new_entry));
      return result;
    }
    if (!(hit->result == result)) core_.fail_verification();
    return hit->result;
  }

  detail::CacheCore core_;
};

}  // namespace rote
#pragma GCC visibility pop
