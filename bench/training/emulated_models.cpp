#include "bench/training/emulated_models.h"

#include <cstdlib>

namespace training {

cuda_emulator::Control& start_dry_run() {
  setenv("ROTE_KERNEL_CACHE_MB", "0", 1);
  cuda_emulator::Control& emulator = *emulator_control();
  emulator.is_dry_run = true;
  emulator.memory_limit = 80'000'000'000;
  // Throws if the backend does not load, where the models would select the CPU.
  rote::cuda::synchronize();
  return emulator;
}

std::vector<std::string> select_models(std::span<char*> arguments) {
  if (!arguments.empty()) return {arguments.begin(), arguments.end()};
  return {"gpt2", "gpt2-odd-vocabulary", "bert", "llama", "resnet50", "lstm", "ppo", "pinn"};
}

Step make_warm_model(const std::string& name) {
  // The first step creates the optimizer's state, and the second sizes the pool with that state.
  constexpr int kWarmupSteps = 2;
  rote::finalize(rote::kCUDA);
  Step step = make_model(name);
  for (int i = 0; i < kWarmupSteps; ++i) step();
  return step;
}

}  // namespace training
