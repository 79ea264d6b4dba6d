// Classifies an image with ResNet-18, or fine-tunes it on a directory of images.
#include <rote/rote.h>

#include <cstdio>

#include "hub.h"
#include "options.h"
#include "stopwatch.h"

using namespace rote;

namespace {

nn::Conv2d make_convolution(int64_t in, int64_t out, int64_t size, int64_t stride) {
  return {in, out, size, {.stride = stride, .padding = size / 2, .bias = false}};
}

struct Block : nn::Module {
  Block(int64_t in, int64_t out)
      : conv1(register_module("conv1", make_convolution(in, out, 3, out / in))),
        bn1(register_module("bn1", nn::BatchNorm2d(out))),
        conv2(register_module("conv2", make_convolution(out, out, 3, 1))),
        bn2(register_module("bn2", nn::BatchNorm2d(out))),
        shortcut(register_module(
            "downsample",
            in == out ? nn::Sequential()
                      : nn::Sequential(make_convolution(in, out, 1, 2), nn::BatchNorm2d(out)))) {}

  Tensor forward(const Tensor& x) const {
    return (bn2(conv2(bn1(conv1(x)).relu())) + shortcut(x)).relu();
  }

  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::Conv2d conv2;
  nn::BatchNorm2d bn2;
  nn::Sequential shortcut;
};

nn::Sequential make_resnet18(int64_t classes) {
  nn::Sequential net;
  net.push_back("conv1", make_convolution(3, 64, 7, 2));
  net.push_back("bn1", nn::BatchNorm2d(64));
  // Max pooling commutes with ReLU, and pooling first leaves a quarter of the elements.
  net.push_back("maxpool", nn::MaxPool2d(3, {.stride = 2, .padding = 1}));
  net.push_back("act1", nn::ReLU());
  for (int64_t stage = 0; stage < 4; ++stage) {
    const int64_t width = 64 << stage;
    net.push_back(
        "layer" + std::to_string(stage + 1),
        nn::Sequential(Block(stage == 0 ? width : width / 2, width), Block(width, width)));
  }
  net.push_back("global_pool", [](const Tensor& x) { return x.mean({2, 3}); });
  net.push_back("fc", nn::Linear(512, classes));
  return net;
}

// Center-crops `image`, resizes it to 224 x 224, and normalizes it with ImageNet's mean and
// standard deviation.
Tensor preprocess(const Tensor& image) {
  const int64_t side = std::min(image.size(1), image.size(2));
  const Tensor square =
      image.narrow(1, (image.size(1) - side) / 2, side).narrow(2, (image.size(2) - side) / 2, side);
  const Tensor resized =
      interpolate(square.unsqueeze(0), 224, {}, side > 224 ? "area" : "bilinear")[0];
  return (resized - tensor({0.485, 0.456, 0.406}).view({3, 1, 1})) /
         tensor({0.229, 0.224, 0.225}).view({3, 1, 1});
}

struct Settings {
  std::string input;
  std::string model = "timm/resnet18.a1_in1k";
  std::string device = "cpu";
  std::string save;
  std::string logits;
  bool fine_tune = false;
  int epochs = 3;
  int batch_size = 16;
  double lr = 0.01;
};

nn::Sequential fine_tune(const std::string& weights_path, const Settings& settings) {
  const data::ImageFolder images(settings.input);
  const Device device(settings.device);
  const nn::Sequential net = make_resnet18(std::ssize(images.classes()));
  // The last layer keeps its initial weights.
  net.load_weights(
      weights_path, {.convert = [&](const std::string& name, const Tensor& tensor) {
        return NamedTensors{{name, name.starts_with("fc.") ? net.state_dict().at(name) : tensor}};
      }});
  net.to(TensorOptions(device).memory_format(MemoryFormat::ChannelsLast));
  const auto augment = [](const data::Samples& sample) {
    return data::Samples{
        preprocess(rand({}).item<double>() < 0.5 ? sample.data.flip(2) : sample.data),
        sample.target};
  };
  const data::Loader loader(data::map(images, augment), {.batch_size = settings.batch_size,
                                                         .shuffle = true,
                                                         .workers = device.is_cuda() ? 4 : 0,
                                                         .pin_memory = device.is_cuda()});
  optim::SGD sgd(net.parameters(), {.lr = settings.lr, .momentum = 0.9});
  for (int step = 1; loader.passes() < settings.epochs;) {
    for (const data::Samples& batch : loader) {
      const Stopwatch stopwatch;
      const auto [pixels, labels] = batch.to(device, true);
      sgd.zero_grad();
      const Tensor loss = cross_entropy(net(pixels), labels);
      loss.backward();
      sgd.step();
      const auto value = loss.item<double>();
      std::printf("step %d loss %.5f in %.1f ms\n", step++, value, 1e3 * stopwatch.seconds());
      std::fflush(stdout);
    }
  }
  return net;
}

void classify(const std::string& weights_path, const Settings& settings) {
  const int64_t class_count = load(weights_path).at("fc.bias").numel();
  const nn::Sequential net = make_resnet18(class_count);
  net.load_weights(weights_path);
  net.to(Device(settings.device));
  net.eval();
  const NoGradGuard no_grad;
  const Tensor logits = net(preprocess(data::read_image(settings.input) / 255)
                                .unsqueeze(0)
                                .to(Device(settings.device)))[0];
  if (!settings.logits.empty()) save({{"logits", logits}}, settings.logits);
  const auto [probabilities, classes] =
      logits.softmax(0).topk(std::min<int64_t>(5, logits.numel()));
  for (int64_t i = 0; i < probabilities.numel(); ++i)
    std::printf("class %ld: %.1f%%\n", classes[i].item<long>(),
                100 * probabilities[i].item<double>());
}

int run(const Settings& settings) {
  manual_seed(1);
  const std::string weights_path = settings.model.ends_with(".safetensors")
                                       ? settings.model
                                       : get_model_file(settings.model, "model.safetensors");
  if (!settings.fine_tune) return classify(weights_path, settings), 0;
  const nn::Sequential net = fine_tune(weights_path, settings);
  if (!settings.save.empty()) save(net.state_dict(), settings.save);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Settings s;
  return run_example(
      argc, argv, "Classifies an image with ResNet-18, or fine-tunes it on a directory of images.",
      {{"input", &s.input,
        "An image, or to fine-tune a directory with one directory for each class"},
       {"--model", &s.model, "A name on Hugging Face, a directory or a .safetensors file"},
       {"--device", &s.device},
       {"--logits", &s.logits, "A file for the image's logits"},
       {"--fine-tune", &s.fine_tune},
       {"--epochs", &s.epochs},
       {"--batch-size", &s.batch_size},
       {"--lr", &s.lr},
       {"--save", &s.save, "A .safetensors file for the fine-tuned weights"}},
      [&] { return run(s); });
}
