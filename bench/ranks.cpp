// How well the example's CNN scales from one single-threaded rank to all, with 64 images for each.
#include <rote/distributed.h>

#include <algorithm>
#include <format>
#include <thread>

#include "examples/fashion_mnist.h"
#include "examples/stopwatch.h"

using namespace rote;

namespace {

constexpr int64_t kBatch = 64;
constexpr int kSteps = 50;
constexpr int kRounds = 15;
constexpr double kTarget = 0.85;

class Trainer {
 public:
  explicit Trainer(int64_t width) : net(width) { net.to(MemoryFormat::ChannelsLast); }

  /// Returns the mean time of one step, in seconds.
  double run(const std::function<void(const Tensor& loss)>& backward) {
    const Stopwatch watch;
    for (int step = 0; step < kSteps; ++step) {
      adam_.zero_grad();
      backward(cross_entropy(net.forward(images_), labels_));
      adam_.step();
    }
    return watch.seconds() / kSteps;
  }

  Net net;

 private:
  optim::Adam adam_ = optim::Adam(net.parameters(), {.lr = 1e-5});
  Tensor images_ = rand({kBatch, 1, 28, 28});
  Tensor labels_ = randint(10, {kBatch});
};

double compute_median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Only rank 0 prints, and only it can miss the target.
bool meets_target(int64_t width) {
  Trainer single(width);
  Trainer replica(width);
  const distributed::DataParallel parallel(replica.net);
  const auto local_backward = [](const Tensor& loss) { loss.backward(); };

  // The variants are interleaved, so that drift in the machine's speed affects them equally.
  std::vector<double> single_rank_times;
  std::vector<double> independent_times;
  std::vector<double> barrier_times;
  std::vector<double> data_parallel_times;
  for (int round = 0; round < kRounds; ++round) {
    const Tensor slowest_time = tensor(single.run(local_backward), kFloat64);
    distributed::all_reduce(slowest_time, distributed::ReduceOp::Max);
    independent_times.push_back(slowest_time.item<double>());
    // The others sleep, since a rank that is blocked in a collective busy-waits.
    if (distributed::rank() == 0) single_rank_times.push_back(single.run(local_backward));
    else
      std::this_thread::sleep_for(std::chrono::duration<double>(independent_times.back() * kSteps));
    distributed::barrier();
    barrier_times.push_back(single.run([](const Tensor& loss) {
      loss.backward();
      distributed::barrier();
    }));
    data_parallel_times.push_back(
        replica.run([&](const Tensor& loss) { parallel.backward(loss); }));
  }

  for (const Tensor& parameter : replica.net.parameters()) {
    const std::vector<Tensor> copies = distributed::all_gather(parameter);
    if (!equal(copies.front(), copies.back())) throw Error("the ranks' parameters differ");
  }
  if (distributed::rank() != 0) return true;
  std::cout << std::format("With {} and {} channels:\n", width, 2 * width);
  const auto print_scaling = [&](const std::string& name, const std::vector<double>& times) {
    const double scaling = compute_median(single_rank_times) / compute_median(times);
    std::cout << std::format("{:<28}{:6.2f} ms a step {:5.0f}%\n", name,
                             1e3 * compute_median(times), 100 * scaling);
    return scaling;
  };
  print_scaling("1 rank", single_rank_times);
  print_scaling(std::format("{} ranks that never talk", distributed::world_size()),
                independent_times);
  print_scaling(std::format("{} ranks that only wait", distributed::world_size()), barrier_times);
  const bool is_met = print_scaling(std::format("{} ranks", distributed::world_size()),
                                    data_parallel_times) >= kTarget;
  std::cout << std::format("the target of {:.0f}% is {}\n", 100 * kTarget,
                           is_met ? "met" : "missed");
  return is_met;
}

}  // namespace

int main() try {
  set_num_threads(1);
  manual_seed(distributed::rank());
  const bool example_meets = meets_target(16);
  const bool wider_meets = meets_target(32);  // As large as that of the row step/cnn.
  return example_meets && wider_meets ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
