#pragma once

#include <doctest/doctest.h>
#include <rote/extend.h>

#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

namespace rote::test {

using Index = std::int64_t;
using Shape = std::vector<Index>;
using Tensors = std::vector<Tensor>;
using Values = std::vector<double>;

inline constexpr Dtype kEveryDtype[] = {kBool, kU8,  kI8,       kI16, kI32,
                                        kI64,  kF16, kBFloat16, kF32, kF64};

/// A seeded RNG that is independent of Rote's generator.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// Returns an integer in [low, high].
  Index between(Index low, Index high) {
    return low + static_cast<Index>(engine_() % (high - low + 1));
  }
  bool random_bool() { return between(0, 1) == 1; }
  Shape shape(Index max_rank, Index max_extent);
  Shape permutation(Index count);
  /// Returns a float64 tensor whose values are exactly representable in float32.
  Tensor uniform(const Shape& shape, double low = -1, double high = 1);
  Tensor integers(const Shape& shape, Index low, Index high);
  /// Returns a copy of `tensor` with randomly permuted and padded strides.
  Tensor make_noncontiguous(const Tensor& tensor);

 private:
  std::mt19937_64 engine_;
};

// These functions access memory directly, so that they can check Rote's copy kernels.
/// Reads one element. As in broadcasting, extra leading indices and indices along size-1 axes are
/// ignored.
double at(const Tensor& tensor, IntArrayRef index);
void put(const Tensor& tensor, IntArrayRef index, double value);
Values get_values(const Tensor& tensor);
Tensor tabulate(IntArrayRef shape, const std::function<double(const Shape&)>& value,
                Dtype dtype = kFloat64);
void for_each_index(IntArrayRef shape, const std::function<void(const Shape&)>& visit);

/// Describes the first mismatch. Returns "" if the shapes are equal and every element is within
/// `tolerance` * (1 + |expected|). NaN equals NaN.
std::string describe_mismatch(const Tensor& actual, const Tensor& expected, double tolerance = 0);

/// Returns "" if the dtypes, the shapes and the bits of every element are equal.
std::string describe_bit_mismatch(const Tensor& actual, const Tensor& expected);

/// Returns the message of the Error that `action` throws.
std::string capture_error_message(const std::function<void()>& action);

/// Compares the gradients of `function` with central differences.
void check_gradients(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs);

void check_second_derivatives(const std::function<Tensor(const Tensors&)>& function,
                              const Tensors& inputs);

/// Calls `on_exit` on destruction.
class ScopeExit {
 public:
  explicit ScopeExit(std::function<void()> on_exit) : on_exit_(std::move(on_exit)) {}
  ~ScopeExit() { on_exit_(); }
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;

 private:
  std::function<void()> on_exit_;
};

[[nodiscard]] ScopeExit with_cache_mode(CacheMode mode);
[[nodiscard]] ScopeExit with_cache_limits(const std::string& cache, CacheLimits limits);
[[nodiscard]] ScopeExit with_threads(int count);

}  // namespace rote::test

#define CHECK_CLOSE(actual, expected, tolerance) \
  CHECK(::rote::test::describe_mismatch(actual, expected, tolerance) == "")
#define CHECK_SAME(actual, ...) \
  CHECK(::rote::test::describe_bit_mismatch(actual, __VA_ARGS__) == "")
#define CHECK_VALUES(actual, ...)                                                              \
  CHECK(::rote::test::describe_mismatch(actual, ::rote::tensor(__VA_ARGS__, ::rote::kFloat64), \
                                        1e-6) == "")
#define CHECK_THROWS_CONTAINING(expression, text)                 \
  CHECK(doctest::String(::rote::test::capture_error_message([&] { \
                          (void)(expression);                     \
                        }).c_str()) == doctest::Contains(text))
