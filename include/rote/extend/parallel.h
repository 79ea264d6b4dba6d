// Parallel loops for CPU kernels, on Rote's own TBB arena.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "rote/dtype.h"

#pragma GCC visibility push(default)
namespace rote {

/// A non-owning reference to a callable that takes a range `[begin, end)`.
class RangeBody {
 public:
  template <class Body>
  explicit RangeBody(const Body& body)
      : body_(&body), run_([](const void* erased, std::int64_t begin, std::int64_t end) {
          (*static_cast<const Body*>(erased))(begin, end);
        }) {}

  void operator()(std::int64_t begin, std::int64_t end) const { run_(body_, begin, end); }

 private:
  const void* body_;
  void (*run_)(const void*, std::int64_t, std::int64_t);
};

/// The time per unit of work of one kernel and dtype, measured by sampling real runs. Instances
/// must have static storage duration.
class Cost {
 public:
  /// Below this many units, threading never pays off, so the work runs serially and is not timed.
  static constexpr std::int64_t kAlwaysSerial = 2048;

  constexpr Cost(std::string_view kernel, Dtype dtype) : kernel_(kernel), dtype_(dtype) {}

  /// Zero until measured.
  double nanoseconds_per_unit() const { return nanoseconds_.load(std::memory_order_relaxed); }
  void run(std::int64_t items, std::int64_t units_per_item, RangeBody body);

 private:
  friend class CostTable;
  bool is_due_for_sample();
  std::int64_t sample(std::int64_t items, std::int64_t units_per_item, RangeBody body);

  std::string_view kernel_;
  Dtype dtype_;
  std::atomic<double> nanoseconds_{0};
  std::atomic<int> runs_{0};
  std::atomic<bool> is_registered_{false};
};

/// Runs `body(begin, end)` over ranges that cover `[0, items)`, in parallel if `cost` predicts a
/// speedup. The ranges depend on timing, so an item's result must not depend on them.
template <class Body>
void parallel_for(Cost& cost, std::int64_t items, std::int64_t units_per_item, const Body& body) {
  if (items < 2 || items * units_per_item < Cost::kAlwaysSerial) {
    if (items > 0) body(0, items);
  } else {
    cost.run(items, units_per_item, RangeBody(body));
  }
}

}  // namespace rote
#pragma GCC visibility pop
