// Calls `std::exit(0)` while loader workers run, on the thread that the argument names: "loop",
// "worker" or "other". Aborts if a worker runs during the destruction of static objects.
#include <rote/rote.h>

#include <atomic>
#include <cstdlib>
#include <thread>

using namespace rote;

namespace {

constinit std::atomic<int> running_count = 0;

struct StaticWitness {
  ~StaticWitness() {
    for (int check = 0; check < 20; ++check) {
      if (running_count > 0) std::abort();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
};

struct ConvolvingDataset {
  int64_t exiting_index;

  static int64_t size() { return 1000; }
  Tensor get(int64_t index) const {
    static const StaticWitness witness;  // Like oneDNN's statics, it is younger than the loader.
    if (index == exiting_index) std::exit(0);
    ++running_count;
    Tensor sample;
    for (int repetition = 0; repetition < 10; ++repetition)
      sample = conv2d(ones({1, 8, 32, 32}), ones({8, 8, 5, 5}));
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    --running_count;
    return sample;
  }
};

}  // namespace

int main(int argc, char** argv) try {
  constexpr int kExitingBatch = 10;
  const std::string caller = argc == 2 ? argv[1] : "";
  const data::Loader loader(ConvolvingDataset{caller == "worker" ? kExitingBatch : -1},
                            {.workers = 3});
  for (int index = 0; [[maybe_unused]] const Tensor& batch : loader) {
    if (index++ != kExitingBatch) continue;
    if (caller == "loop") std::exit(0);
    if (caller == "other") std::thread([] { std::exit(0); }).detach();
  }
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
