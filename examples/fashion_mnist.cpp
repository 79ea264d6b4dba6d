// Trains a small convolutional network on Fashion-MNIST.
#include <rote/rote.h>

#include <csignal>
#include <filesystem>

#include "fashion_mnist.h"
#include "progress.h"

using namespace rote;

static volatile std::sig_atomic_t is_interrupted = 0;

// Returns false if SIGINT interrupted training.
static bool train(const Net& net, const data::Samples& samples, const Settings& settings) {
  const data::Loader loader(samples, {.batch_size = settings.batch_size, .shuffle = true});
  optim::Adam adam(net.parameters(), {.lr = settings.lr});
  optim::CosineAnnealingLR schedule(adam, settings.epochs * loader.size());
  int64_t steps = 0;

  Checkpoint checkpoint;
  checkpoint.add("net", net)
      .add("adam", adam)
      .add("schedule", schedule)
      .add("loader", loader)
      .add("steps", steps);
  if (std::filesystem::exists(settings.checkpoint)) {
    checkpoint.load(settings.checkpoint);
    std::cout << "resuming from " << settings.checkpoint << " after step " << steps << '\n';
  }
  std::signal(SIGINT, [](int) { is_interrupted = 1; });

  Progress progress(settings.epochs, loader.size());
  while (loader.passes() < settings.epochs) {
    for (const auto& [images, labels] : loader) {
      adam.zero_grad();
      const Tensor loss = cross_entropy(net.forward(images), labels);
      loss.backward();
      adam.step();
      schedule.step();
      progress.show(steps++, loss.item<double>(), labels.numel());
      if (is_interrupted == 0) continue;
      checkpoint.save(settings.checkpoint);
      std::cout << "\nsaved " << settings.checkpoint << "; run again to resume\n";
      return false;
    }
  }
  std::signal(SIGINT, SIG_DFL);
  std::cout << std::format("trained in {:.1f} s\n\n", progress.seconds());
  return true;
}

static int run(const Settings& settings) {
  const Device device(settings.device);
  manual_seed(settings.seed);
  const Net net;
  net.to(device);
  net.to(MemoryFormat::ChannelsLast);  // The faster layout for convolutions.
  const data::Samples training = data::read_mnist(settings.data, data::Split::Train).to(device);
  const data::Samples test = data::read_mnist(settings.data, data::Split::Test).to(device);
  if (!train(net, training, settings)) return 128 + SIGINT;
  if (!settings.save.empty()) save(net.state_dict(), settings.save);
  std::filesystem::remove(settings.checkpoint);
  const double correct_count =
      count_correct(net, data::Loader(test, {.batch_size = 100})).item<double>();
  std::cout << cache_stats()
            << std::format("\ntest accuracy {:.4f}\n", correct_count / test.size());
  return 0;
}

int main(int argc, char** argv) {
  Settings s;
  return run_example(argc, argv, "Trains a small convolutional network on Fashion-MNIST.",
                     s.options(), [&] { return run(s); });
}
