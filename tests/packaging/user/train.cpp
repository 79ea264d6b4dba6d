// A program that must build and run with every way of installing Rote.
#include <rote/rote.h>

using namespace rote;

int main() try {
  manual_seed(0);
  const Tensor x = linspace(-1, 1, 64).unsqueeze(1);
  const nn::Sequential net(nn::Linear(1, 16), nn::Tanh(), nn::Linear(16, 1));
  optim::Adam adam(net.parameters(), {.lr = 0.02});
  for (int step = 0; step < 400; ++step) {
    adam.zero_grad();
    mse_loss(net(x), x.square()).backward();
    adam.step();
  }
  const auto loss = mse_loss(net(x), x.square()).item<double>();
  std::cout << "loss " << loss << '\n';
  try {
    x.size(5);
    return 1;
  } catch (const IndexError&) {  // Exception types match across the shared library boundary.
    return loss < 0.01 ? 0 : 1;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
