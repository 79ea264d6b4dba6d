// The program that the cache-stats tests profile. Its op calls are known, and its first argument
// selects a fault to inject.
#include <rote/rote.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

using namespace rote;

int main(int argc, char** argv) try {
  const std::string_view fault = argc > 1 ? argv[1] : "";
  const Tensor x = empty({200, 4});
  const Tensor weight = empty({3, 4});
  if (fault == "small") set_cache_limits("plan", {.entries = 1});
  const auto work = [&] {
    for (int step = 0; step < 100; ++step) {
      const ProfileScope scope(argc > 2 ? argv[2] : "step");
      linear(x.narrow(0, 0, fault == "batch" ? step + 2 : 2), weight).relu();
      if (fault == "finalize") finalize(kCPU);
      if (fault == "sparse") eye(3).to_sparse_csr().softmax(1);
    }
  };
  work();
  if (fault == "fork") {
    if (fork() == 0) return work(), 0;
    wait(nullptr);
  }
  std::cout << "worked" << std::endl;  // NOLINT(performance-avoid-endl): tests wait for it.
  if (fault == "crash") std::raise(SIGSEGV);
  if (fault == "kill") std::raise(SIGKILL);
  if (fault == "hang") std::this_thread::sleep_for(std::chrono::minutes(1));
  return fault == "status" ? 7 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
