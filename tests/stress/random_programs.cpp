// A field missing from a cache key shows only when two calls differ in nothing else, so the
// programs use few shapes and run consecutively on the same caches.
#include <deque>

#include "stress.h"
#include "tests/support/random_program.h"

using namespace rote;
using namespace rote::test;

namespace {

class RandomProgram {
 public:
  explicit RandomProgram(std::uint64_t seed) : random_(seed) { manual_seed(seed); }

  /// Returns the error messages, and the metadata and bytes of every tensor and leaf gradient.
  std::string run() {
    for (int i = 0; i < 3; ++i) tensors_.push_back(make_tensor());
    const Tensors leaves = tensors_;
    for (Index steps = random_.between(4, 16); steps > 0; --steps) {
      try {
        tensors_.push_back(step());
        ++successes;
      } catch (const Error& error) {
        trace_ += error.what();
      }
    }
    for (const Tensor& tensor : tensors_) append_to_trace(tensor);
    for (const Tensor& leaf : leaves) append_to_trace(leaf.grad());
    return trace_;
  }

  static inline Index successes = 0;

 private:
  template <class List>
  auto choose_element(const List& list) {
    return list[random_.between(0, std::ssize(list) - 1)];
  }
  Index choose_axis(const Tensor& x) { return random_.between(0, std::max<Index>(x.dim() - 1, 0)); }

  Tensor make_tensor() {
    const Shape shape =
        choose_element(std::vector<Shape>{{}, {1}, {3}, {3, 3}, {3, 3}, {3, 1}, {2, 3, 3}, {0, 3}});
    const Tensor x =
        (randn(shape) * 3).to(random_.random_bool() ? kFloat32 : choose_element(kEveryDtype));
    return x.requires_grad_(x.is_floating_point() && random_.random_bool());
  }

  Tensor make_view(const Tensor& x) {
    const Index axis = choose_axis(x);
    switch (random_.between(0, 5)) {
      case 0: return x.transpose(axis, -1);
      case 1: return x.select(axis, random_.between(-1, 1));
      case 2: return x.slice(axis, random_.between(0, 1), {}, 2);
      case 3: return x.unsqueeze(axis);
      case 4: return x.expand({3, 3});
      default: return x.reshape(-1);
    }
  }

  Tensor write_to(const Tensor& x, const Tensor& y) {
    const AutoGradMode mode(random_.between(0, 3) > 0);
    switch (random_.between(0, 4)) {
      case 0: return x.add_(y);
      case 1: return x.mul_(y);
      case 2: return x.copy_(y);
      case 3: return x.fill_(random_.between(0, 1));
      default: return x.relu_();
    }
  }

  Tensor step() {
    const Tensor x = choose_element(tensors_);
    const Tensor y = choose_element(tensors_);
    const Index axis = choose_axis(x);
    const bool flag = random_.random_bool();
    switch (random_.between(0, 21)) {
      case 0:
      case 1:
      case 2: return make_view(x);
      case 3:
      case 4:
      case 5: return write_to(x, y);
      case 6: return x + y;
      case 7: return (x * y).tanh() - x;
      case 8: return flag ? x * random_.between(-2, 2) : x / 1.5;
      case 9: return where(x > y, x, y);
      case 10: return x.to(choose_element(kEveryDtype));
      case 11: return x.sum(axis, flag);
      case 12: return flag ? x.amax(axis) : x.cumsum(axis);
      case 13: return x.softmax(axis);
      case 14: return matmul(x, y);
      case 15: return flag ? x.to_sparse_csr() : x.to_row_sparse();
      case 16: return flag ? x.to_dense() : add_n({x, y, x});
      case 17: return cat({x, y}, axis);
      case 18: return x.index_select(axis, randint(2, {3}));
      case 19: return flag ? dropout(x, 0.5, true) : make_tensor();
      default: {
        const Tensor loss = tensors_.back().to_dense().sum() + x.to_dense().square().sum();
        loss.backward({}, flag);
        return loss;
      }
    }
  }

  void append_to_trace(const Tensor& tensor) {
    if (!tensor.defined()) return;
    trace_ += to_string(tensor.spec()) + (tensor.is_sparse() ? "" : to_string(tensor.strides())) +
              (tensor.requires_grad() ? "g" : "");
    for (const double value : get_values(tensor.detach().to_dense()))
      trace_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  Random random_;
  Tensors tensors_;
  std::string trace_;
};

}  // namespace

TEST_CASE(
    "random programs are bitwise identical with the caches on, off, and limited to one entry") {
  constexpr Index kBatch = 500;
  const Index count = select_size(3000, 100'000);
  for (Index first = 0; first < count; first += kBatch) {
    const auto run_batch = [&](CacheMode mode) {
      const ScopeExit restored = with_cache_mode(mode);
      std::vector<std::string> traces;
      for (Index seed = first; seed < first + kBatch; ++seed)
        traces.push_back(RandomProgram(seed).run());
      return traces;
    };
    const auto expected = run_batch(CacheMode::Off);
    const auto cached = run_batch(CacheMode::On);
    std::deque<ScopeExit> limits;
    for (const CacheStats& cache : cache_stats()) {
      limits.emplace_back([cache] { set_cache_limits(cache.name, cache.limits); });
      set_cache_limits(cache.name, {.entries = 1});
    }
    const auto shrunk = run_batch(CacheMode::On);
    for (Index i = 0; i < kBatch; ++i) {
      INFO("seed ", first + i);
      REQUIRE((cached[i] == expected[i] && shrunk[i] == expected[i]));
    }
  }
  // Most steps must succeed.
  CHECK(RandomProgram::successes > 3 * count * 5);
}

TEST_CASE("long random programs leave the same state captured and eager") {
  constexpr Dtype kDtypes[] = {kFloat32, kFloat64, kBFloat16, kFloat16};
  for (Index seed = 1000; seed < 1000 + select_size(8, 2000); ++seed)
    check_random_program(seed, kCPU, kDtypes[seed % 4], 92, 20 + seed % 61);
}
