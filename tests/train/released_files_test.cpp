// Compatibility with files that released versions wrote. Never regenerate these files.
#include "tests/support/resumable_run.h"
#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;

// The file holds a ResumableRun after 5 steps from seed 1.
TEST_CASE_FIXTURE(TempDirectory,
                  "a format 1 checkpoint loads completely and resumes like an uninterrupted run") {
  ResumableRun resumed;
  resumed.checkpoint().load(ROTE_TESTS_DIR "/checkpoint_format_1.safetensors");
  CHECK(resumed.steps == 5);
  resumed.train(12, get_path("resumed.safetensors"));
  manual_seed(1);
  ResumableRun uninterrupted;
  uninterrupted.train(12, get_path("unbroken.safetensors"));
  const NamedTensors expected = load(get_path("unbroken.safetensors"));
  for (const auto& [name, tensor] : load(get_path("resumed.safetensors"))) {
    INFO(name);
    CHECK_CLOSE(tensor.to_dense(), expected.at(name).to_dense(), 1e-3);
  }
}

TEST_CASE_FIXTURE(TempDirectory, "tensor files of release 0.1.0 load, and can be saved over") {
  const NamedTensors expected = {{"weight", arange(6, kFloat32).view({2, 3})},
                                 {"mask", tensor({true, false})},
                                 {"steps", tensor(7, kInt64)},
                                 {"sparse", eye(2).to_sparse_csr()}};
  std::filesystem::copy(ROTE_TESTS_DIR "/release_0.1.0", path);
  CHECK_SAME(load(get_path("weight.npy"))["weight"], expected["weight"]);
  // The shards of resaved.index.json have the names of a second save.
  for (const char* name :
       {"model.safetensors", "model.npz", "model.safetensors.index.json", "resaved.index.json"}) {
    INFO(name);
    check_all_same(load(get_path(name)), expected);
    save({{"weight", ones(1)}}, get_path(name));
    check_all_same(load(get_path(name)), {{"weight", ones(1)}});
  }
  CHECK(file_count() == 7);  // Each index has one shard.
}
