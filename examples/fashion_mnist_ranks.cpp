// Trains the network of fashion_mnist.cpp on the ranks that `mpirun` starts.
#include <rote/distributed.h>

#include <filesystem>
#include <thread>

#include "fashion_mnist.h"
#include "progress.h"

using namespace rote;

static bool is_rank_zero() { return distributed::rank() == 0; }

static void train(const Net& net, const data::Samples& samples, const Settings& settings) {
  const distributed::DataParallel parallel(net);
  const distributed::ShardedLoader loader(samples,
                                          {.batch_size = settings.batch_size, .shuffle = true});
  optim::Adam adam(net.parameters(), {.lr = settings.lr});
  optim::CosineAnnealingLR schedule(adam, settings.epochs * loader.size());

  Checkpoint checkpoint;
  checkpoint.add("net", net).add("adam", adam).add("schedule", schedule).add("loader", loader);
  int64_t steps = 0;
  checkpoint.add("steps", steps);
  if (distributed::load_checkpoint(checkpoint, settings.checkpoint) && is_rank_zero())
    std::cout << "resuming from " << settings.checkpoint << " after step " << steps << '\n';

  Progress progress(settings.epochs, loader.size());
  while (loader.passes() < settings.epochs) {
    for (const auto& [images, labels] : loader) {
      adam.zero_grad();
      const int64_t local_count = labels.numel();
      const Tensor loss = local_count > 0 ? cross_entropy(net.forward(images), labels) : Tensor();
      const double global_count = parallel.backward(loss, local_count);
      adam.step();
      schedule.step();
      if (is_rank_zero())
        progress.show(steps, loss.item<double>(), static_cast<int64_t>(global_count));
      ++steps;
    }
    distributed::save_checkpoint(checkpoint, settings.checkpoint);
  }
  parallel.broadcast_buffers();
  if (is_rank_zero())
    std::cout << std::format("trained in {:.1f} s on {} ranks\n\n", progress.seconds(),
                             distributed::world_size());
}

static int run(const Settings& settings) {
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  set_num_threads(std::clamp(cores / distributed::local_world_size(), 1, get_num_threads()));
  const Device device = settings.device == "cuda" ? Device(kCUDA, distributed::local_rank())
                                                  : Device(settings.device);
  manual_seed(settings.seed + distributed::rank());
  const Net net;
  net.to(device);
  net.to(MemoryFormat::ChannelsLast);
  const data::Samples training = data::read_mnist(settings.data, data::Split::Train).to(device);
  const data::Samples test = data::read_mnist(settings.data, data::Split::Test).to(device);
  train(net, training, settings);

  const Tensor correct_count =
      count_correct(net, distributed::ShardedLoader(test, {.batch_size = 200}));
  distributed::all_reduce(correct_count);
  if (!is_rank_zero()) return 0;
  if (!settings.save.empty()) save(net.state_dict(), settings.save);
  std::filesystem::remove(settings.checkpoint);
  std::cout << cache_stats()
            << std::format("\ntest accuracy {:.4f}\n", correct_count.item<double>() / test.size());
  return 0;
}

int main(int argc, char** argv) {
  Settings s;
  return run_example(argc, argv,
                     "Trains a small convolutional network on Fashion-MNIST, on several ranks, "
                     "which share each batch.",
                     s.options(), [&] { return run(s); });
}
