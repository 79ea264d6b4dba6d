#include "ranks.h"
#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;
using namespace rote::distributed;

// Each rank has its own directory, as on hosts without a shared filesystem.

TEST_CASE("a checkpoint reaches every rank, with that rank's random state") {
  const TempDirectory directory;
  Tensor big = arange(5 << 20, kInt32);
  Checkpoint checkpoint;
  checkpoint.add("big", big);
  CHECK(!load_checkpoint(checkpoint, directory.get_path("saved")));
  manual_seed(rank());
  save_checkpoint(checkpoint, directory.get_path("saved"));
  CHECK(directory.file_count() == (rank() == 0 ? 1 : 0));
  const Tensor next = rand(3);
  big = Tensor();
  CHECK(load_checkpoint(checkpoint, directory.get_path("saved")));
  CHECK(equal(big, arange(5 << 20, kInt32)));
  CHECK_SAME(rand(3), next);
}

TEST_CASE("ranks without a saved RNG state get distinct states") {
  const TempDirectory directory;
  const Checkpoint checkpoint;
  checkpoint.save(directory.get_path("plain"));
  const Tensor next = rand(4);
  CHECK(load_checkpoint(checkpoint, directory.get_path("plain")));
  const Tensors samples = all_gather(rand(4));
  if (rank() == 0) CHECK_SAME(samples[0], next);
  for (int other = 0; other < rank(); ++other) CHECK(!equal(samples[other], samples[rank()]));
}

TEST_CASE("a file that cannot be written or read is an error on all ranks") {
  const TempDirectory directory;
  const Checkpoint checkpoint;
  CHECK_THROWS_CONTAINING(save_checkpoint(checkpoint, directory.get_path("no/directory")),
                          "no/directory");
  CHECK_THROWS_CONTAINING(load_checkpoint(checkpoint, directory.write("damaged", "nonsense")),
                          "damaged");
}
