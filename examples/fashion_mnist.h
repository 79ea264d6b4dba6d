// The network and the settings for Fashion-MNIST, on one process or on several.
#pragma once

#include <rote/rote.h>

#include "options.h"

struct Net : rote::nn::Module {
  explicit Net(int64_t channels = 16) : width(channels) {}

  int64_t width;
  rote::nn::Conv2d conv1 = register_module("conv1", rote::nn::Conv2d(1, width, 3, {.padding = 1}));
  rote::nn::BatchNorm2d norm1 = register_module("norm1", rote::nn::BatchNorm2d(width));
  rote::nn::Conv2d conv2 =
      register_module("conv2", rote::nn::Conv2d(width, 2 * width, 3, {.padding = 1}));
  rote::nn::BatchNorm2d norm2 = register_module("norm2", rote::nn::BatchNorm2d(2 * width));
  rote::nn::Linear hidden = register_module("hidden", rote::nn::Linear(2 * width * 7 * 7, 128));
  rote::nn::Linear out = register_module("out", rote::nn::Linear(128, 10));

  rote::Tensor forward(const rote::Tensor& images) const {
    rote::Tensor x = max_pool2d(norm1(conv1(images)), 2).relu();
    x = max_pool2d(norm2(conv2(x)), 2).relu();
    return out(hidden(x.flatten(1)).relu());
  }
};

struct Settings {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string device = "cpu";
  std::string checkpoint = "fashion_mnist.checkpoint";
  std::string save;
  int epochs = 3;
  int batch_size = 64;
  double lr = 2e-3;
  int seed = 1;

  std::vector<Option> options() {
    return {
        {"--data", &data, "The directory with the four IDX files, gzipped or not"},
        {"--device", &device, "cpu, cuda or cuda:INDEX"},
        {"--checkpoint", &checkpoint,
         "Written on Ctrl-C, or by ranks after each epoch; resumed from, and removed at the end"},
        {"--save", &save, "A .safetensors file for the trained weights"},
        {"--epochs", &epochs},
        {"--batch-size", &batch_size},
        {"--lr", &lr, "The initial learning rate"},
        {"--seed", &seed}};
  }
};

template <class Loader>
rote::Tensor count_correct(const Net& net, const Loader& loader) {
  const rote::NoGradGuard no_grad;
  net.eval();
  rote::Tensor correct_count = rote::tensor(0);
  for (const auto& [images, labels] : loader)
    correct_count += (net.forward(images).argmax(1) == labels).sum().cpu();
  return correct_count;
}
