// Trains a DCGAN on Fashion-MNIST, and saves a grid of generated images after each epoch.
#include <rote/rote.h>

#include <cstdio>

#include "options.h"
#include "stopwatch.h"

using namespace rote;

namespace {

constexpr int64_t kLatentSize = 64;

struct Settings {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string device = "cpu";
  std::string image_path = "samples.png";
  std::string logs;
  int epochs = 3;
  int batch_size = 64;
};

int train(const Settings& settings) {
  manual_seed(1);
  const Device device(settings.device);
  const nn::ConvOptions stride_two = {.stride = 2, .padding = 1};
  const nn::Sequential generator(nn::Linear(kLatentSize, 64 * 7 * 7), nn::Unflatten(1, {64, 7, 7}),
                                 nn::BatchNorm2d(64), nn::ReLU(),
                                 nn::ConvTranspose2d(64, 32, 4, stride_two), nn::BatchNorm2d(32),
                                 nn::ReLU(), nn::ConvTranspose2d(32, 1, 4, stride_two), nn::Tanh());
  const nn::Sequential discriminator(nn::Conv2d(1, 32, 4, stride_two), nn::LeakyReLU(0.2),
                                     nn::Conv2d(32, 64, 4, stride_two), nn::BatchNorm2d(64),
                                     nn::LeakyReLU(0.2), nn::Flatten(), nn::Linear(64 * 7 * 7, 1));
  for (const nn::Sequential& net : {generator, discriminator})
    net.to(TensorOptions(device).memory_format(MemoryFormat::ChannelsLast));
  const optim::AdamOptions options = {.lr = 2e-4, .betas = {0.5, 0.999}};
  optim::Adam generator_optimizer(generator.parameters(), options);
  optim::Adam discriminator_optimizer(discriminator.parameters(), options);
  const auto compute_loss = [&](const Tensor& images, double label) {
    const Tensor logits = discriminator(images);
    return binary_cross_entropy_with_logits(logits, full_like(logits, label));
  };
  const auto step_optimizer = [](optim::Optimizer& optimizer, const Tensor& loss) {
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    return loss.item<double>();
  };

  const data::Loader loader(
      data::read_mnist(settings.data, data::Split::Train).to(device),
      {.batch_size = settings.batch_size, .shuffle = true, .drop_last = true});
  const std::optional<SummaryWriter> writer =
      settings.logs.empty() ? std::nullopt : std::optional(SummaryWriter(settings.logs));
  const Tensor fixed_noise = randn({64, kLatentSize}, device);
  const Stopwatch stopwatch;
  for (int64_t step = 0; loader.passes() < settings.epochs;) {
    for (const auto& [images, labels] : loader) {
      const Tensor fakes = generator(randn({images.size(0), kLatentSize}, device));
      const double discriminator_loss =
          step_optimizer(discriminator_optimizer,
                         compute_loss(2 * images - 1, 1) + compute_loss(fakes.detach(), 0));
      const double generator_loss = step_optimizer(generator_optimizer, compute_loss(fakes, 1));
      if (!writer) continue;
      writer->add_scalar("loss/critic", discriminator_loss, ++step);
      writer->add_scalar("loss/generator", generator_loss, step);
    }
    const NoGradGuard no_grad;
    data::write_png(
        (generator(fixed_noise).view({8, 8, 28, 28}).transpose(1, 2).reshape({1, 224, 224}) + 1) /
            2,
        settings.image_path);
    std::printf("epoch %ld after %.0f s: wrote %s\n", loader.passes(), stopwatch.seconds(),
                settings.image_path.c_str());
    std::fflush(stdout);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Settings s;
  return run_example(argc, argv, "Trains a DCGAN on Fashion-MNIST.",
                     {{"--data", &s.data, "The directory with the IDX files"},
                      {"--device", &s.device},
                      {"--picture", &s.image_path, "The PNG file for the generated images"},
                      {"--logs", &s.logs, "A directory for TensorBoard"},
                      {"--epochs", &s.epochs},
                      {"--batch-size", &s.batch_size}},
                     [&] { return train(s); });
}
