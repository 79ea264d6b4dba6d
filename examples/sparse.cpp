// Trains a linear classifier on a LIBSVM file. A step touches only the features in its batch.
#include <rote/rote.h>

#include <cstdio>

#include "options.h"

using namespace rote;

namespace {

struct Settings {
  std::string path;
  bool zero_based = false;
  int epochs = 5;
  int batch_size = 64;
  double lr = 0.5;
};

int train(const Settings& settings) {
  manual_seed(1);
  const auto [features, labels] =
      data::read_libsvm(settings.path, {.zero_based = settings.zero_based});
  if (labels.numel() < 10)
    throw Error(settings.path + " must have at least 10 samples, got " +
                std::to_string(labels.numel()));
  const auto [classes, targets, unused] = labels.unique(true, /*return_inverse=*/true);
  const data::Samples all = {features, targets};
  const Tensor order = randperm(all.size());
  const data::Samples training = all.get_batch(order.slice(0, all.size() / 10));
  const data::Samples held_out = all.get_batch(order.slice(0, 0, all.size() / 10));

  const nn::EmbeddingBag weights(features.size(1), classes.numel(),
                                 {.mode = "sum", .sparse = true});
  const Tensor bias = zeros(classes.numel(), requires_grad());
  nn::init::constant_(weights.weight, 0);
  optim::Adagrad adagrad({weights.weight, bias}, {.lr = settings.lr});
  const data::Loader loader(training, {.batch_size = settings.batch_size, .shuffle = true});
  while (loader.passes() < settings.epochs) {
    for (const auto& [rows, batch_targets] : loader) {
      adagrad.zero_grad();
      cross_entropy(weights(rows) + bias, batch_targets).backward();
      adagrad.step();
    }
    const NoGradGuard no_grad;
    const Tensor is_correct =
        (held_out.data.matmul(weights.weight) + bias).argmax(1) == held_out.target;
    std::printf("epoch %ld: accuracy %.3f on the held-out tenth\n", loader.passes(),
                is_correct.mean(kFloat32).item<double>());
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Settings s;
  return run_example(argc, argv, "Trains a linear classifier on a LIBSVM file.",
                     {{"file", &s.path},
                      {"--zero-based", &s.zero_based, "The file's feature indices start at 0"},
                      {"--epochs", &s.epochs},
                      {"--batch-size", &s.batch_size},
                      {"--lr", &s.lr}},
                     [&] { return train(s); });
}
