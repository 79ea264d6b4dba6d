#include "ranks.h"

using namespace rote;
using namespace rote::test;
using namespace rote::distributed;

namespace {

struct NoisyDataset {
  static int64_t size() { return 13; }
  static std::pair<Tensor, int64_t> get(int64_t index) { return {rand(2), index}; }
};

}  // namespace

TEST_CASE("the ranks' shards make up the batches of rank 0's plain loader") {
  const data::Samples samples = {arange(26).view({13, 2}), arange(13)};
  const data::LoaderOptions options = {.batch_size = 4, .shuffle = true};
  manual_seed(0);
  Tensors expected;
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const auto& [input, target] : data::Loader(samples, options)) expected.push_back(input);
  }

  manual_seed(rank());
  const ShardedLoader loader(samples, options);
  std::size_t step = 0;
  while (loader.passes() < 2) {
    for (const auto& [input, target] : loader) {
      CHECK_SAME(input, get_local_rows(expected.at(step)));
      CHECK_SAME(cat(all_gather(input)), expected.at(step++));
    }
  }
  CHECK(step == expected.size());
  CHECK(get_rng_state()[0].item<int>() == rank());
}

TEST_CASE("a per-sample dataset yields each sample once, with its own random values") {
  Tensors noises;
  Tensors indices;
  for (const auto& [noise, index] :
       ShardedLoader(NoisyDataset(), {.batch_size = 6, .workers = 2})) {
    noises.push_back(cat(all_gather(noise)));
    indices.push_back(cat(all_gather(index)));
  }
  CHECK_SAME(cat(indices), arange(13));
  const Tensor random_values = cat(noises).flatten();
  CHECK((random_values.unsqueeze(1) == random_values).sum().item<int>() == 26);

  const auto count = [](const std::vector<std::pair<Tensor, int64_t>>& samples) {
    return std::ssize(samples);
  };
  for (const int64_t local_count : ShardedLoader(NoisyDataset(), {.batch_size = 1}, count))
    CHECK(local_count == (rank() == 0 ? 1 : 0));
}

TEST_CASE("loaders that differ are an error") {
  const ShardedLoader loader(NoisyDataset(), {.batch_size = 2 + rank()});
  CHECK_THROWS_CONTAINING(loader.begin(),
                          "with batch_size 2, but rank 1 has a ShardedLoader with batch_size 3");
}
