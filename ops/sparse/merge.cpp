// The union of CSR patterns on the host. Their rows are sorted already, so merging them is several
// times faster than sorting all keys.
#include "ops/sparse/merge.h"

#include <bit>
#include <numeric>

#include "rote/extend.h"

namespace rote::sparse {
namespace {

// A column index in the high bits, and the entry's index in the concatenation of all terms in the
// low bits.
using Entry = std::uint64_t;

// Branchless, because the comparisons are unpredictable.
void merge(const Entry* left, const Entry* right, const Entry* end, Entry* out) {
  const Entry* const middle = right;
  while (left < middle && right < end) {
    const auto [first, second] = std::pair(*left, *right);
    *out++ = std::min(first, second);
    left += static_cast<int>(first < second);
    right += static_cast<int>(first > second);
  }
  while (left < middle) *out++ = *left++;
  while (right < end) *out++ = *right++;
}

class Terms {
 public:
  explicit Terms(ArrayRef<PatternPtr> patterns) {
    for (const PatternPtr& pattern : patterns) {
      terms_.push_back({pattern->pointers.transient_data_ptr<int64_t>(),
                        pattern->indices.transient_data_ptr<int64_t>(), entries});
      entries += pattern->indices.numel();
    }
    index_bits = std::bit_width(static_cast<Entry>(entries));
  }

  int64_t entries_before(int64_t row) const {
    int64_t count = 0;
    for (const Term& term : terms_) count += term.pointers[row];
    return count;
  }

  // Writes the row's entries to `out` in sorted order, and returns their count.
  int64_t merge_row(int64_t row, Entry* out, std::vector<Entry>& scratch,
                    std::vector<int64_t>& starts) const {
    const std::size_t count = terms_.size();
    starts.assign(count + 1, 0);
    for (std::size_t i = 0; i < count; ++i)
      starts[i + 1] = starts[i] + terms_[i].pointers[row + 1] - terms_[i].pointers[row];
    scratch.resize(std::max<std::size_t>(scratch.size(), starts[count]));
    Entry* from = out;
    Entry* to = scratch.data();
    if (std::bit_width(count - 1) % 2 == 1) std::swap(from, to);  // The last pass writes `out`.
    Entry* next = from;
    for (const int bits = index_bits; const Term term : terms_) {
      for (int64_t j = term.pointers[row], end = term.pointers[row + 1]; j < end; ++j)
        *next++ = static_cast<Entry>(term.columns[j]) << bits | static_cast<Entry>(term.first + j);
    }
    for (std::size_t width = 1; width < count; width *= 2, std::swap(from, to)) {
      for (std::size_t i = 0; i < count; i += 2 * width)
        merge(from + starts[i], from + starts[std::min(i + width, count)],
              from + starts[std::min(i + 2 * width, count)], to + starts[i]);
    }
    return starts[count];
  }

  int64_t entries = 0;
  int index_bits = 0;

 private:
  struct Term {
    const int64_t* pointers;
    const int64_t* columns;
    int64_t first;
  };
  std::vector<Term> terms_;
};

}  // namespace

std::optional<Union> merge_on_host(ArrayRef<PatternPtr> patterns) {
  const Pattern& first = *patterns[0];
  if (!first.pointers.defined() || !std::ranges::all_of(patterns, [](const PatternPtr& each) {
        return each->indices.is_cpu() && each->indices.is_contiguous() &&
               each->pointers.is_contiguous();
      }))
    return {};
  const Terms terms(patterns);
  const int bits = terms.index_bits;
  if (bits + std::bit_width(static_cast<Entry>(first.extent)) > 63) return {};
  const int64_t rows = first.pointers.numel() - 1;
  const int64_t work = 1 + terms.entries / std::max<int64_t>(rows, 1);

  const Tensor order = empty(terms.entries, kInt64);
  const Tensor pointers = zeros(rows + 1, kInt64);
  auto* const entries = static_cast<Entry*>(order.transient_data_ptr());
  auto* const distinct = pointers.transient_data_ptr<int64_t>();
  static constinit Cost merging("merge_rows", kInt64);
  parallel_for(merging, rows, work, [&](int64_t begin, int64_t end) {
    std::vector<Entry> scratch;
    std::vector<int64_t> starts;
    for (Entry* row = entries + terms.entries_before(begin); begin < end; ++begin) {
      const int64_t length = terms.merge_row(begin, row, scratch, starts);
      int64_t count = std::min<int64_t>(length, 1);
      for (int64_t j = 1; j < length; ++j)
        count += static_cast<int>((row[j] ^ row[j - 1]) >> bits != 0);
      distinct[begin + 1] = count;
      row += length;
    }
  });
  std::partial_sum(distinct, distinct + rows + 1, distinct);

  const Tensor columns = empty(distinct[rows], kInt64);
  const Tensor starts = empty(distinct[rows] + 1, kInt64);
  starts.transient_data_ptr<int64_t>()[distinct[rows]] = terms.entries;
  static constinit Cost listing("list_columns", kInt64);
  parallel_for(listing, rows, work, [&](int64_t begin, int64_t end) {
    auto* column = columns.transient_data_ptr<int64_t>() + distinct[begin];
    auto* start = starts.transient_data_ptr<int64_t>() + distinct[begin];
    for (int64_t j = terms.entries_before(begin); begin < end; ++begin) {
      for (int64_t previous = -1, last = terms.entries_before(begin + 1); j < last; ++j) {
        const auto current_column = static_cast<int64_t>(entries[j] >> bits);
        entries[j] &= (Entry{1} << bits) - 1;
        if (current_column == std::exchange(previous, current_column)) continue;
        *column++ = current_column;
        *start++ = j;
      }
    }
  });
  return Union{std::make_shared<Pattern>(pointers, columns, first.extent),
               std::make_shared<Pattern>(starts, order, terms.entries)};
}

}  // namespace rote::sparse
