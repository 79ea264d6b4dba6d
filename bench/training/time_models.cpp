// usage: time_models eager|captured|profile MODEL...
// Prints: model, mode, ms per step, seconds for the first step, peak MiB, losses of steps 1 to 3.
// `profile` prints the GPU time by kernel instead, with libkernel_times.so from the library path.
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <print>
#include <vector>

#include "bench/training/models.h"

using namespace rote;
using namespace training;

namespace {

double time_steps(const Step& step, int count) {
  if (get_device().is_cuda()) cuda::synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) step();
  if (get_device().is_cuda()) cuda::synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
}

void print_times(const std::string& model, const std::string& mode, const Step& step) {
  std::vector<double> losses;
  const Step logged_step = [&] { return losses.push_back(step().item<double>()), Tensor(); };
  const double first_seconds = time_steps(logged_step, 1);
  time_steps(logged_step, 4);
  const int count = std::max(1, static_cast<int>(0.1 / time_steps(step, 1)));
  std::vector<double> samples(5);
  for (double& sample : samples) sample = time_steps(step, count);
  std::ranges::sort(samples);
  std::println("{}\trote-{}\t{:.3f}\t{:.2f}\t{}\t{:.4f}\t{:.4f}\t{:.4f}", model, mode,
               1e3 * samples[2], first_seconds, memory_stats(get_device()).peak_bytes >> 20,
               losses[0], losses[1], losses[2]);
}

void print_profile(const std::string& model, const Step& step) {
  constexpr int kStepCount = 3;
  void* library = dlopen("libkernel_times.so", RTLD_NOW);
  if (library == nullptr) throw Error(dlerror());
  time_steps(step, 2);
  reinterpret_cast<void (*)()>(dlsym(library, "start_kernel_times"))();
  time_steps(step, kStepCount);
  reinterpret_cast<void (*)(const char*, int)>(dlsym(library, "print_kernel_times"))(
      (model + " on Rote").c_str(), kStepCount);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string mode = argc > 2 ? argv[1] : "";
  if (mode != "eager" && mode != "captured" && mode != "profile")
    throw Error("usage: time_models eager|captured|profile MODEL...");
  for (int i = 2; i < argc; ++i) {
    const Step step = make_model(argv[i]);
    if (mode == "profile") print_profile(argv[i], step);
    else print_times(argv[i], mode, mode == "captured" ? Step(capture(step)) : step);
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
