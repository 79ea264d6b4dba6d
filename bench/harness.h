// Times the rows that the command line selects and prints "name, seconds, checks..." separated by
// tabs. Both libraries must agree on the checks, so a fast wrong answer does not count.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "compat.h"

namespace compat {

class Harness {
 public:
  // Arguments are prefixes of row names; none selects every row.
  Harness(int argc, char** argv) : prefixes_(argv + 1, argv + argc) { match_libtorch_precision(); }

  // `make` sets the row up and returns the call to time, which returns a tensor.
  template <class Make>
  void row(const std::string& name, const Make& make) const {
    if (!selected(name)) return;
    auto call = make();
    for (int i = 0; i < 4; ++i) call();
    print_time(name, call, 0.02, 7);

    auto fresh = make();  // known inputs again, now on hot caches
    for (int i = 0; i < 4; ++i) fresh();
    print_checks(fresh());
    std::fflush(stdout);
  }

  // A faster variant for large sweeps. `call` must return the same result each time if
  // `is_checked`.
  template <class Call>
  void quick_row(const std::string& name, bool is_checked, const Call& call) const {
    if (!selected(name)) return;
    call();
    print_time(name, call, 0.002, 3);
    print_checks(is_checked ? call() : tx::zeros({1}));
  }

  bool selected(const std::string& name) const {
    return prefixes_.empty() ||
           std::ranges::any_of(prefixes_, [&](const auto& p) { return name.starts_with(p); });
  }

 private:
  // Prints the median of `count` samples, each of at least `seconds`.
  template <class Call>
  static void print_time(const std::string& name, Call& call, double seconds, std::size_t count) {
    int calls = 1;
    while (seconds_per_call(call, calls) * calls < seconds) calls *= 2;
    std::vector<double> samples(count);
    for (double& sample : samples) sample = seconds_per_call(call, calls);
    std::ranges::sort(samples);
    std::printf("%s\t%.6e", name.c_str(), samples[count / 2]);
  }

  // Prints the mean magnitude, then 32 elements at pseudo-random positions.
  static void print_checks(const Tensor& result) {
    const Tensor flat = get_stored_values(result.detach()).to(tx::kFloat64).reshape({-1});
    std::printf("\t%.6e", flat.abs().mean().item<double>());
    Values positions;
    for (int i = 0; i < 32; ++i) {
      std::printf("\t%.6e", flat[positions.next_below(flat.numel())].item<double>());
    }
    std::printf("\n");
  }

  static void synchronize_device() {
    if (get_device().is_cuda()) tx::cuda::synchronize();
  }

  template <class Call>
  static double seconds_per_call(Call& call, int calls) {
    synchronize_device();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) call();
    synchronize_device();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  }

  std::vector<std::string> prefixes_;
};

}  // namespace compat
