// Checkpoints at every point of a loop resume the unbroken run.
#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;

namespace {

using NumberLoader = data::Loader<data::Samples>;

NumberLoader make_loader() {
  return NumberLoader({arange(12), arange(12)}, {.batch_size = 3, .shuffle = true, .workers = 1});
}

Tensor collect_epoch(const NumberLoader& loader) {
  Tensors batches;
  for (const data::Samples& batch : loader) batches.push_back(batch.data);
  return cat(batches);
}

}  // namespace

TEST_CASE_FIXTURE(TempDirectory, "a checkpoint after a nested loop resumes the outer loop") {
  manual_seed(1);
  const NumberLoader loader = make_loader();
  Tensors remaining;
  for (int step = 0; const data::Samples& batch : loader) {
    if (step > 1) remaining.push_back(batch.data);
    if (step++ != 1) continue;
    collect_epoch(loader);
    Checkpoint().add("loader", loader).save(get_path("run"));
  }
  const Tensor next_epoch = collect_epoch(loader);
  const NumberLoader resumed = make_loader();
  Checkpoint().add("loader", resumed).load(get_path("run"));
  CHECK_SAME(collect_epoch(resumed), cat(remaining));
  CHECK_SAME(collect_epoch(resumed), next_epoch);
  CHECK(resumed.passes() == loader.passes());
}

TEST_CASE_FIXTURE(TempDirectory, "a checkpoint after a break resumes with the next epoch") {
  manual_seed(1);
  const NumberLoader loader = make_loader();
  for (int step = 0; [[maybe_unused]] const data::Samples& batch : loader) {
    if (++step == 2) break;
  }
  Checkpoint().add("loader", loader).save(get_path("run"));
  const Tensor next_epoch = collect_epoch(loader);
  const NumberLoader resumed = make_loader();
  Checkpoint().add("loader", resumed).load(get_path("run"));
  CHECK_SAME(collect_epoch(resumed), next_epoch);
}

TEST_CASE_FIXTURE(TempDirectory, "a checkpoint between accumulated gradients restores them") {
  const auto make_net = [] {
    return nn::Sequential(nn::Embedding(9, 3, {.sparse = true}), nn::Linear(3, 2));
  };
  manual_seed(1);
  const nn::Sequential net = make_net();
  const nn::Sequential resumed = make_net();
  Checkpoint().add("net", net).save(get_path("without"));
  net(tensor({1, 4})).square().sum().backward();
  Checkpoint().add("net", net).save(get_path("with"));
  Checkpoint().add("net", resumed).load(get_path("with"));
  for (const nn::Sequential& model : {net, resumed})
    model(tensor({4, 7})).square().sum().backward();
  for (const auto& [name, parameter] : net.named_parameters()) {
    const Tensor grad = resumed.named_parameters()[name].grad();
    CHECK(grad.spec() == parameter.grad().spec());
    CHECK_SAME(grad.to_dense(), parameter.grad().to_dense());
  }
  Checkpoint().add("net", resumed).load(get_path("without"));
  for (const Tensor& parameter : resumed.parameters()) CHECK(!parameter.grad().defined());
}

TEST_CASE_FIXTURE(TempDirectory,
                  "an I/O error in the middle of a module reports the partial load") {
  // Truncates the file after it has been checked.
  struct Truncator {
    std::string file;
    std::uintmax_t size = 0;

    static NamedTensors state_dict() { return {}; }
    void load_state_dict(const NamedTensors&) const { std::filesystem::resize_file(file, size); }
  };
  const nn::Linear layer(20, 20);
  Truncator truncator = {get_path("run")};
  Checkpoint checkpoint;
  checkpoint.add("layer", layer).add("truncator", truncator).save(truncator.file);
  truncator.size = std::filesystem::file_size(truncator.file) - 1;
  CHECK_THROWS_CONTAINING(checkpoint.load(truncator.file), "the module is partly loaded");
}
