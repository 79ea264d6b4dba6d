// The reference counts and flags of a Storage, in one atomic word. See Note [Deferred kernels].
#pragma once

#include <atomic>
#include <cstdint>

namespace rote::detail {

class StorageState {
 public:
  using Word = std::uint64_t;

  // The kinds of reference. A trace holds one reference to each storage of its pending kernels.
  static constexpr Word kHandle = 1;
  static constexpr Word kReadingTrace = Word{1} << 32;
  static constexpr Word kWritingTrace = Word{1} << 46;

  static constexpr Word kUnallocated = Word{1} << 60;  ///< `Storage::data` is still null.
  static constexpr Word kLost = Word{1} << 61;         ///< A flush failed before writing it.
  static constexpr Word kExposed = Word{1} << 62;      ///< The host may access it at any time.

  void retain(Word reference = kHandle) { word_.fetch_add(reference, std::memory_order_relaxed); }
  /// Returns true if this was the last reference. A sole owner skips the read-modify-write.
  bool release(Word reference = kHandle) {
    return is_only(reference) ||
           (word_.fetch_sub(reference, std::memory_order_acq_rel) & kReferences) == reference;
  }
  bool is_only(Word reference) const { return (load() & kReferences) == reference; }
  bool has_one_handle() const { return (load() & (kReadingTrace - 1)) == kHandle; }
  bool has_handles() const { return (load() & (kReadingTrace - 1)) != 0; }

  /// Whether a pending kernel must precede an access, other than those of the trace that holds
  /// `own_reference`.
  bool has_conflict(bool writes, Word own_reference = 0) const {
    return ((load() - own_reference) & (writes ? kTraces : kWriters)) != 0;
  }
  /// False if a kernel can access the memory at once.
  bool is_deferred() const { return has(kTraces | kUnallocated | kLost); }

  bool has(Word flags) const { return (load() & flags) != 0; }
  void set(Word flag) {
    if (!has(flag)) word_.fetch_or(flag, std::memory_order_acq_rel);
  }
  void clear(Word flag) { word_.fetch_and(~flag, std::memory_order_acq_rel); }
  /// The caller must ensure that no other thread holds a reference.
  void initialize(Word flags) { word_.store(kHandle | flags, std::memory_order_relaxed); }

 private:
  static constexpr Word kReferences = kUnallocated - 1;
  static constexpr Word kTraces = kUnallocated - kReadingTrace;
  static constexpr Word kWriters = kUnallocated - kWritingTrace;

  Word load() const { return word_.load(std::memory_order_acquire); }

  std::atomic<Word> word_{kHandle};
};

}  // namespace rote::detail
