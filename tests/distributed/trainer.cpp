// A training job for jobs_test.sh. Usage: CHECKPOINT STEPS [FAULT], where FAULT is injected on the
// last rank after step 5. Prints the final parameters.
#include <rote/distributed.h>
#include <rote/rote.h>

#include <csignal>
#include <format>

using namespace rote;

namespace {

void inject_fault(std::string_view fault) {
  if (fault == "killed") std::raise(SIGKILL);
  if (fault == "frozen") std::raise(SIGSTOP);
  if (fault == "throws") throw Error("a bad batch");
  if (fault == "leaves") std::exit(0);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  set_num_threads(1);
  manual_seed(distributed::rank());
  const Tensor x = linspace(-1, 1, 33, kFloat64).unsqueeze(1);
  const nn::Sequential net(nn::Linear(1, 4), nn::Tanh(), nn::Linear(4, 1));
  net.to(kFloat64);
  const distributed::DataParallel parallel(net);
  const distributed::ShardedLoader loader({x, x.square()}, {.batch_size = 8, .shuffle = true});
  optim::Adam adam(net.parameters(), {.lr = 0.05});
  int steps = 0;
  Checkpoint checkpoint;
  checkpoint.add("net", net).add("adam", adam).add("loader", loader).add("steps", steps);
  if (distributed::load_checkpoint(checkpoint, arguments.at(0)) && distributed::rank() == 0)
    std::cerr << "resuming after step " << steps << '\n';

  const int last_step = std::stoi(arguments.at(1));
  while (steps < last_step) {
    for (const auto& [input, target] : loader) {
      adam.zero_grad();
      parallel.backward(mse_loss(net(input), target), input.size(0));
      adam.step();
      if (++steps % 4 == 0) distributed::save_checkpoint(checkpoint, arguments[0]);
      if (steps == 5 && argc > 3 && distributed::rank() == distributed::world_size() - 1)
        inject_fault(arguments[2]);
      if (steps == last_step) break;
    }
  }
  if (distributed::rank() != 0) return 0;
  for (const Tensor& parameter : net.parameters()) {
    for (const Tensor& value : parameter.flatten().unbind(0))
      std::cout << std::format("{:.8f}\n", value.item<double>());
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
