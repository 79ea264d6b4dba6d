// Trains a miniature of each model on the driver emulator, with its device work executed, and
// compares the losses with the CPU backend's.
#include <cmath>
#include <print>
#include <vector>

#include "bench/training/models.h"

namespace {

std::vector<double> train_miniature(const std::string& name, rote::Device device) {
  rote::manual_seed(0);
  const training::Step step = training::make_model(name, {.device = device, .is_miniature = true});
  std::vector<double> losses(4);
  for (double& loss : losses) loss = step().item<double>();
  return losses;
}

}  // namespace

int main() try {
  bool has_passed = true;
  for (const std::string name :
       {"gpt2", "gpt2-odd-vocabulary", "bert", "llama", "resnet50", "lstm", "ppo", "pinn"}) {
    const auto expected = train_miniature(name, rote::kCPU);
    const auto actual = train_miniature(name, rote::kCUDA);
    // Relative to the decrease of the loss, so that a model that does not learn fails. bert gets
    // different dropout masks from cuDNN.
    const double tolerance = name == "bert" ? 0.15 : 0.05;
    const double max_error = tolerance * (expected.front() - expected.back());
    bool is_close = true;
    for (std::size_t i = 0; i < expected.size(); ++i)
      is_close &= std::abs(actual[i] - expected[i]) < max_error;
    std::println("{}: {}; CUDA {::.4f}, CPU {::.4f}", name, is_close ? "passed" : "FAILED", actual,
                 expected);
    has_passed &= is_close;
  }
  return has_passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
