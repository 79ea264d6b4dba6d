// `fuse` and `capture`, compared with the same code without them. LibTorch has neither.
#include "harness.h"
#include "steps.h"

using namespace compat;

namespace {

constexpr auto kChain = [](const Tensor& a, const Tensor& b) {
  return (a * b + a).sigmoid() * (b - 0.5) + a;
};
constexpr auto kLoss = [](const Tensor& a, const Tensor& b) {
  return ((a - b).square() * b.sigmoid()).mean();
};

template <class Function>
auto make_row(int64_t size, const Function& function) {
  Values values;
  const Tensor a = values.uniform({size}), b = values.uniform({size});
  return [=] { return function(a, b); };
}

template <class Function>
auto make_gradient_row(int64_t size, const Function& function) {
  Values values;
  const Tensor a = values.uniform({size}).requires_grad_(), b = values.uniform({size});
  return [=] { return tx::autograd::grad({function(a, b)}, {a})[0]; };
}

// No length repeats within the plan cache's capacity.
template <class Function>
auto make_changing_row(const Function& function) {
  Values values;
  const Tensor x = values.uniform({4096, 32});
  const Tensor weight = values.uniform({32, 32}).requires_grad_();
  return [=, index = int64_t{0}]() mutable {
    return function(x.narrow(0, 0, 512 + index++ % 3072), weight);
  };
}

constexpr auto kGatedGradient = [](const Tensor& x, const Tensor& weight) {
  const Tensor hidden = tx::matmul(x, weight);
  return tx::autograd::grad({(hidden * hidden.sigmoid() + x).square().mean()}, {weight})[0];
};

template <class Fuse, class Capture>
void run_rows(const Harness& h, const std::string& prefix, Fuse fuse, Capture capture) {
  const int64_t random_size = 100'000 + Values::from_environment().next_below(900'000);
  h.row(prefix + "chain-1k", [&] { return make_row(1 << 10, fuse(kChain)); });
  h.row(prefix + "chain-drawn", [&] { return make_row(random_size, fuse(kChain)); });
  h.row(prefix + "chain-16m", [&] { return make_row(1 << 24, fuse(kChain)); });
  h.row(prefix + "loss-and-gradient", [&] { return make_gradient_row(random_size, fuse(kLoss)); });
  h.row(prefix + "changing-lengths", [&] { return make_changing_row(fuse(kGatedGradient)); });
  h.row(prefix + "tiny", [&] { return capture(tiny_step(32, 8, 64, 4)); });
  h.row(prefix + "mlp", [&] { return capture(mlp_step(128, 784, 256)); });
  h.row(prefix + "lstm", [&] { return capture(lstm_step(64, 16, 32, 128)); });
}

}  // namespace

int main(int argc, char** argv) {
  const Harness h(argc, argv);
#ifdef LIBTORCH
  run_rows(h, "cached/", std::identity(), std::identity());
#else
  if (h.selected("first-call")) {
    const auto fused = make_row(1 << 10, tx::fuse(kChain));
    const auto start = std::chrono::steady_clock::now();
    fused();
    std::printf("first-call\t%.6e\n",
                std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  run_rows(
      h, "cached/", [](auto function) { return tx::fuse(function); },
      [](const auto& step) { return tx::capture(step); });
  run_rows(h, "eager/", std::identity(), std::identity());
#endif
}
