// A physics-informed network learns the heat equation u_t = u_xx / pi^2 on [0, 1], with u(0, t) =
// u(1, t) = 0 and u(x, 0) = sin(pi x), without data. The solution is exp(-t) sin(pi x).
#include <rote/rote.h>

#include <cstdio>
#include <numbers>

#include "options.h"

using namespace rote;
using std::numbers::pi;

static Tensor differentiate(const Tensor& y, const Tensor& x) {
  return autograd::grad(y.sum(), x, {}, true, /*create_graph=*/true)[0];
}

static int solve(int steps) {
  manual_seed(1);
  const nn::Sequential net(nn::Linear(2, 24), nn::Tanh(), nn::Linear(24, 24), nn::Tanh(),
                           nn::Linear(24, 1));
  net.to(kFloat64);
  const auto u = [&](const Tensor& x, const Tensor& t) { return net(stack({x, t}, 1)).squeeze(1); };
  const Tensor x = rand(256, kFloat64).requires_grad_();
  const Tensor t = rand(256, kFloat64).requires_grad_();
  const Tensor edge = linspace(0, 1, 32, kFloat64);

  optim::LBFGS lbfgs(net.parameters(), {.history_size = 30, .strong_wolfe = true});
  for (int step = 1; step <= steps; ++step) {
    const Tensor loss = lbfgs.step([&] {
      lbfgs.zero_grad();
      const Tensor heat = u(x, t);
      Tensor total =
          mse_loss(differentiate(heat, t), differentiate(differentiate(heat, x), x) / (pi * pi)) +
          mse_loss(u(edge, 0 * edge), (pi * edge).sin()) + u(0 * edge, edge).square().mean() +
          u(ones_like(edge), edge).square().mean();
      total.backward();
      return total;
    });
    if (step % 10 == 0) std::printf("step %d loss %.2e\n", step, loss.item<double>());
  }

  const std::vector<Tensor> grid = meshgrid({edge, edge});
  const Tensor error =
      u(grid[0].flatten(), grid[1].flatten()) - ((-grid[1]).exp() * (pi * grid[0]).sin()).flatten();
  std::printf("largest error %.4f\n", error.abs().max().item<double>());
  return 0;
}

int main(int argc, char** argv) {
  int steps = 40;
  return run_example(argc, argv, "Solves the heat equation with a physics-informed network.",
                     {{"--steps", &steps}}, [&] { return solve(steps); });
}
