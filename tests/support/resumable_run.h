// A training run with every kind of component that a checkpoint stores.
#pragma once

#include "support.h"

namespace rote::test {

struct ResumableRun {
  nn::Sequential net{nn::Embedding(20, 4, {.sparse = true}), nn::BatchNorm1d(4), nn::Dropout(),
                     nn::Linear(4, 3)};
  optim::Adam adam{net.parameters(), {.lr = 0.1}};
  optim::OneCycleLR schedule{adam, 0.1, 12};
  GradScaler scaler{{.growth_interval = 3}};
  data::Loader<data::Samples> loader{data::Samples{arange(20), arange(20) % 3},
                                     {.batch_size = 4, .shuffle = true, .workers = 2}};
  Tensor last_gradient;
  int steps = 0;

  Checkpoint checkpoint() {
    Checkpoint all;
    all.add("net", net).add("adam", adam).add("schedule", schedule).add("scaler", scaler);
    return all.add("loader", loader).add("gradient", last_gradient).add("steps", steps);
  }

  void train(int last_step, const std::string& path) {
    for (;;) {
      for (const auto& [input, target] : loader) {
        adam.zero_grad();
        scaler.scale(cross_entropy(net(input), target)).backward();
        scaler.step(adam);
        scaler.update();
        schedule.step();
        last_gradient = net.parameters()[0].grad();
        if (++steps == last_step) return checkpoint().save(path);
      }
    }
  }
};

}  // namespace rote::test
