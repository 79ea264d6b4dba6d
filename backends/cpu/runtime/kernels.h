// Helpers shared by the CPU kernels.
#pragma once

#include "backends/common/kernels.h"
#include "backends/cpu/runtime/arena.h"

namespace rote::cpu {

void attach(std::string_view op, Kernel kernel);
/// Attaches a kernel that supports every call.
void attach_general(std::string_view op, const char* name,
                    std::function<Launch(KernelSetup&)> prepare);

/// Calls `fn(T{})` with the type that `dtype` computes in: int32, int64, float32 or float64.
template <class Fn>
decltype(auto) visit_compute_type(Dtype dtype, const Fn& fn) {
  if (is_floating_point(dtype)) return dtype == kFloat64 ? fn(double{}) : fn(float{});
  return dtype == kInt64 ? fn(std::int64_t{}) : fn(std::int32_t{});
}

/// Calls `fn(T{})` with an integer as wide as `dtype`, for kernels that only move elements.
template <class Fn>
decltype(auto) visit_width(Dtype dtype, const Fn& fn) {
  if (element_size(dtype) < 4)
    return element_size(dtype) == 1 ? fn(std::int8_t{}) : fn(std::int16_t{});
  return element_size(dtype) == 4 ? fn(std::int32_t{}) : fn(std::int64_t{});
}

/// An arithmetic type in which integer overflow wraps around.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

/// Highway's targets that this CPU has and ROTE_CPU_ISA allows.
std::int64_t get_usable_targets();

struct Handles {
  bool skip = false;
  bool add = false;
};

/// Attaches `Launcher<float>` for float32 and the 16-bit floats, and `Launcher<double>`. A launcher
/// is made from a KernelSetup and called with KernelArgs.
template <template <class> class Launcher>
void attach_floating(std::string_view op, const char* name, Handles handles = {}) {
  const auto prepare = [](KernelSetup& setup) -> Launch {
    request_opmath_operands(setup);
    if (setup.input(0).dtype() == kFloat64) return Launcher<double>(setup);
    return Launcher<float>(setup);
  };
  attach(op, {.name = name,
              .dtypes = kFloatingDtypes,
              .prepare = prepare,
              .handles_skip = handles.skip,
              .handles_add = handles.add,
              .priority = kGeneralPriority});
}

/// Splits `count` items into even chunks based on the problem size alone, so that partial sums do
/// not depend on the thread count.
class Chunks {
 public:
  Chunks(Index count, Index units_per_item, Index max_chunks = 64) : count_(count) {
    constexpr Index kUnitsPerChunk = 1 << 14;
    const Index target_chunks = count * units_per_item / kUnitsPerChunk;
    while (2 * chunk_count_ <= target_chunks && 2 * chunk_count_ <= max_chunks &&
           2 * chunk_count_ <= count)
      chunk_count_ *= 2;
  }

  Index size() const { return chunk_count_; }
  Index max_size() const { return ceil_div(count_, chunk_count_); }
  Index begin(Index chunk) const {
    return count_ / chunk_count_ * chunk +
           (chunk < count_ % chunk_count_ ? chunk : count_ % chunk_count_);
  }
  Index end(Index chunk) const { return begin(chunk + 1); }

 private:
  Index count_;
  Index chunk_count_ = 1;
};

/// Sums `chunks` partial results that are `stride` elements apart.
template <class T>
double sum_partials(const T* partials, Index chunks, Index stride) {
  double total = 0;
  for (Index chunk = 0; chunk < chunks; ++chunk) total += partials[chunk * stride];
  return total;
}

}  // namespace rote::cpu
