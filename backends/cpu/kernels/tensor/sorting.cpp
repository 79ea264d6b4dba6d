// argsort on Highway's vectorized quicksort, and searchsorted.
#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>

#include "backends/common/sort_keys.h"
#include "backends/cpu/runtime/kernels.h"
#include "base/pool.h"

namespace rote::cpu {
namespace {

// The key in the high bits and the position in the low bits, so that entries are unique and any
// sort is stable.
struct NarrowEntry {
  using Packed = std::uint64_t;
  static Packed pack(std::uint64_t key, Index position) {
    return key << 32 | static_cast<Packed>(position);
  }
  static Index position(Packed entry) { return static_cast<Index>(entry & UINT32_MAX); }
};
struct WideEntry {
  using Packed = hwy::uint128_t;
  static Packed pack(std::uint64_t key, Index position) {
    return {.lo = static_cast<std::uint64_t>(position), .hi = key};
  }
  static Index position(Packed entry) { return static_cast<Index>(entry.lo); }
};

template <class T, class Entry>
class Argsort {
 public:
  explicit Argsort(KernelSetup& setup) : descending_(setup.attrs<SortAttrs>().descending) {
    const SortedRows rows = SortedRows::to_sort(setup);
    length_ = rows.length;
    count_ = rows.count;
    capacity_ = std::min(length_, 2 * count_ + 96);
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("argsort", dtype_of<T>());
    parallel_for(
        cost, args.output().numel() / count_, length_ + 16 * count_, [&](Index begin, Index end) {
          const detail::Scratch<Packed> entries(capacity_);
          for (Index row = begin; row < end; ++row) {
            if (sort_narrow_range(args.in<T>(0) + row * length_, args.out<Index>() + row * count_))
              continue;
            hwy::VQSort(entries.data(),
                        collect_candidates(args.in<T>(0) + row * length_, entries.data()),
                        hwy::SortAscending());
            std::transform(entries.data(), entries.data() + count_,
                           args.out<Index>() + row * count_, Entry::position);
          }
        });
  }

 private:
  using Packed = Entry::Packed;

  // Fast path for 64-bit keys in a narrow range, such as indices: the key and its position fit in
  // one word.
  bool sort_narrow_range(const T* row, Index* order) const {
    if (!std::same_as<T, Index> || count_ < length_) return false;
    const auto key = [row, flip = descending_ ? ~0UL : 0UL](Index i) {
      return order_key(row[i]) ^ flip;
    };
    std::uint64_t lowest = UINT64_MAX;
    std::uint64_t highest = 0;
    for (Index i = 0; i < length_; ++i)
      std::tie(lowest, highest) = std::pair(std::min(lowest, key(i)), std::max(highest, key(i)));
    const int position_bits = std::bit_width(static_cast<std::uint64_t>(length_));
    if (std::bit_width(highest - lowest) + position_bits > 64) return false;
    auto* entries = reinterpret_cast<std::uint64_t*>(order);
    for (Index i = 0, length = length_; i < length; ++i)
      entries[i] = (key(i) - lowest) << position_bits | static_cast<std::uint64_t>(i);
    hwy::VQSort(entries, length_, hwy::SortAscending());
    for (Index i = 0, length = length_; i < length; ++i) entries[i] &= (1UL << position_bits) - 1;
    return true;
  }

  // Collects candidates that include the `count_` smallest entries, and returns their number.
  // Whenever the buffer is full, the largest of the `count_` smallest so far becomes the threshold
  // for the rest.
  std::size_t collect_candidates(const T* row, Packed* entries) const {
    using Key = decltype(order_key(T()));
    const auto entry = [row, flip = descending_ ? ~Key{0} : Key{0}](Index i) {
      return Entry::pack(order_key(row[i]) ^ flip, i);
    };
    const Index capacity = capacity_;
    const Index length = length_;
    for (Index i = 0; i < capacity; ++i) entries[i] = entry(i);
    Index entry_count = capacity;
    for (Index i = capacity; i < length;) {
      hwy::VQSelect(entries, entry_count, count_ - 1, hwy::SortAscending());
      const Packed threshold = entries[count_ - 1];
      for (entry_count = count_; i < length && entry_count < capacity; ++i) {
        if (entry(i) < threshold) entries[entry_count++] = entry(i);
      }
    }
    return entry_count;
  }

  bool descending_;
  Index length_;
  Index count_;
  Index capacity_;
};

template <class T>
Launch prepare_search(KernelSetup& setup) {
  static constinit Cost cost("searchsorted", dtype_of<T>());
  const SortedRows rows = SortedRows::to_search(setup);
  const Index length = rows.length;
  const Index per_row = rows.count;
  return [=, right = setup.attrs<SearchAttrs>().right](const KernelArgs& args) {
    parallel_for(cost, args.output().numel(), 8 * static_cast<Index>(std::bit_width(length + 1UL)),
                 [&](Index begin, Index end) {
                   const T* values = args.in<T>(1);
                   auto* counts = args.out<Index>();
                   while (begin < end) {
                     const T* row = args.in<T>(0) + begin / per_row * length;
                     for (const Index last = std::min(end, (begin / per_row + 1) * per_row);
                          begin < last; ++begin)
                       counts[begin] = count_before(row, length, values[begin], right);
                   }
                 });
  };
}

[[maybe_unused]] const bool kAttached = [] {
  attach_general("argsort", "vqsort", [](KernelSetup& setup) {
    return visit_compute_type(setup.input(0).dtype(), [&]<class T>(T) -> Launch {
      if (sizeof(T) == 4 && setup.input(0).numel() <= UINT32_MAX)
        return Argsort<T, NarrowEntry>(setup);
      return Argsort<T, WideEntry>(setup);
    });
  });
  attach_general("searchsorted", "bisection", [](KernelSetup& setup) {
    return visit_compute_type(setup.input(0).dtype(),
                              [&]<class T>(T) { return prepare_search<T>(setup); });
  });
  return true;
}();

}  // namespace
}  // namespace rote::cpu
