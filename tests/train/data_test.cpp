#include <algorithm>

#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;

namespace {

struct NoisyDataset {
  Index failing_index = -1;

  static Index size() { return 23; }
  std::pair<Tensor, Index> get(Index i) const {
    if (i == failing_index) throw Error("cannot read the sample");
    return {randn(2), i};
  }
};

Tensor run_epoch(const data::Loader<std::pair<Tensor, Tensor>>& loader) {
  Tensors batches;
  for (const auto& [noise, index] : loader) batches.push_back(cat({noise, index.unsqueeze(1)}, 1));
  return cat(batches);
}

}  // namespace

TEST_CASE("a loader yields each sample once, in an order that depends on the seed") {
  const data::Loader loader({arange(10.0).unsqueeze(1) * 2, arange(10)},
                            {.batch_size = 4, .shuffle = true});
  const auto get_epoch_targets = [&] {
    Tensors targets;
    for (const auto& [samples, target] : loader) {
      CHECK_SAME(samples.flatten(), target * 2.0);
      targets.push_back(target);
    }
    return get_values(cat(targets));
  };
  manual_seed(1);
  const Values first = get_epoch_targets();
  CHECK(std::ranges::is_permutation(first, get_values(arange(10))));
  CHECK(get_epoch_targets() != first);
  manual_seed(1);
  CHECK(get_epoch_targets() == first);
  CHECK(data::Loader(data::Samples{ones(10), ones(10)}, {.batch_size = 4, .drop_last = true})
            .size() == 2);
  CHECK_THROWS_CONTAINING(data::Loader(data::Samples{ones(3), ones(2)}),
                          "one target for each sample");
}

TEST_CASE("workers change neither the order nor the random transforms") {
  const auto run_two_epochs = [](int workers) {
    manual_seed(1);
    const data::Loader loader(NoisyDataset{},
                              {.batch_size = 4, .shuffle = true, .workers = workers});
    return cat({run_epoch(loader), run_epoch(loader)});
  };
  const Tensor serial = run_two_epochs(0);
  CHECK_SAME(run_two_epochs(3), serial);
  CHECK(std::get<0>(serial.select(1, 0).unique()).numel() == 46);
}

TEST_CASE("a worker's exception reaches the loop at its batch, and a loop may stop early") {
  const data::Loader loader(NoisyDataset{.failing_index = 9}, {.batch_size = 4, .workers = 2});
  CHECK((*loader.begin()).second.numel() == 4);
  int batches = 0;
  const auto loop = [&] {
    for (auto batch = loader.begin(); batch != std::default_sentinel; ++batch) ++batches;
  };
  CHECK_THROWS_CONTAINING(loop(), "cannot read the sample");
  CHECK(batches == 2);
}

TEST_CASE("a loader takes the user's samples, sampler and collation") {
  const auto words =
      data::map(NoisyDataset{}, [](const auto& sample) { return std::to_string(sample.second); });
  const auto join = [](const Names& parts) { return parts[0] + parts[1]; };
  Names seen;
  for (const std::string& batch : data::Loader(
           words, {.batch_size = 2, .sampler = [](Index) { return tensor({7, 7, 22, 0}); }}, join))
    seen.push_back(batch);
  CHECK(seen == Names{"77", "220"});
  CHECK_THROWS_CONTAINING(
      data::Loader(words, {.sampler = [](Index size) { return tensor({size}); }}).begin(), "23");
}

TEST_CASE_FIXTURE(TempDirectory, "the LIBSVM reader accepts common format variations") {
  const std::string text =
      "\xEF\xBB\xBF# a comment\r\n+1 qid:3 3:0.5\t1:2e1 # another\r\n\r\n-1\r\n2.5 2:-1";
  for (const std::string& bytes : {text, compress_gzip(text)}) {
    const auto [features, labels] = data::read_libsvm(write("file", bytes));
    CHECK_VALUES(features.to_dense(), {{20.0, 0.0, 0.5}, {0.0, 0.0, 0.0}, {0.0, -1.0, 0.0}});
    CHECK_VALUES(labels, {1.0, -1.0, 2.5});
  }
  CHECK(data::read_libsvm(get_path("file"), {.zero_based = true}).data.size(1) == 4);
  CHECK_THROWS_CONTAINING(data::read_libsvm(get_path("file"), {.num_features = 2}), "line 2 of");
  CHECK_THROWS_CONTAINING(data::read_libsvm(write("file", "1 1:1\n\n1 2:x")), "line 3 of");
  CHECK_THROWS_CONTAINING(data::read_libsvm(write("file", "1 0:1")), "set zero_based");
  CHECK_THROWS_CONTAINING(data::read_libsvm(write("file", "1:1")), "is not a label");
}

TEST_CASE_FIXTURE(TempDirectory, "ImageFolder reads a directory of images as a dataset") {
  const Tensor image = Random(1).integers({3, 4, 5}, 0, 255).to(kUInt8);
  for (const char* name : {"dog/deep", "cat", ".hidden"})
    std::filesystem::create_directories(get_path(name));
  data::write_png(image, get_path("dog/deep/a.PNG"));
  data::write_png(ones({1, 2, 2}), get_path("cat/b.png"));
  for (const char* ignored_file : {"cat/notes.txt", "cat/._b.png"})
    write(ignored_file, "not a picture");
  const data::ImageFolder images(path);
  CHECK(images.classes() == Names{"cat", "dog"});
  REQUIRE(images.size() == 2);
  CHECK_SAME(images.get(0).data, ones({3, 2, 2}));
  CHECK_CLOSE(images.get(1).data, image / 255, 1e-6);
  CHECK_VALUES(images.get(1).target, 1);
  CHECK_THROWS_CONTAINING(
      data::read_image(write("cut.png", read_file("dog/deep/a.PNG").substr(0, 60))), "cut.png");
  CHECK_THROWS_CONTAINING(data::read_image(write("bad.jpg", "\xff\xd8\xff\xe0 and no more")),
                          "bad.jpg");
}
