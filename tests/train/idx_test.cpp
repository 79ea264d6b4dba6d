#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;
using namespace std::string_literals;

namespace {

struct IdxDirectory : TempDirectory {
  Tensor read(const std::string& bytes) const { return data::read_idx(write("file", bytes)); }
};

const std::string kImages = "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2\0\xff\x33\x66"s;
const std::string kLabels = "\0\0\x08\1\0\0\0\2\7\3"s;

}  // namespace

TEST_CASE_FIXTURE(IdxDirectory, "IDX files read the same gzipped or not") {
  CHECK_VALUES(read(kImages), {{{0, 255}}, {{51, 102}}});
  CHECK_SAME(read(compress_gzip(kImages)), read(kImages));
  CHECK_VALUES(read("\0\0\x0b\1\0\0\0\2\1\2\xff\xfe"s), {258, -2});
  CHECK_VALUES(read("\0\0\x0d\0\x3f\xc0\0\0"s), 1.5);
  CHECK(read("\0\0\x08\1\0\0\0\0"s).numel() == 0);
}

TEST_CASE_FIXTURE(IdxDirectory, "a damaged IDX file is an error that names it") {
  const std::string packed = compress_gzip(kImages);
  for (const std::string& intact : {kImages, packed}) {
    for (std::size_t length = 0; length < intact.size(); ++length)
      CHECK_THROWS_CONTAINING(read(intact.substr(0, length)), (path + "/file").c_str());
  }
  std::string flipped = packed;
  flipped[flipped.size() - 6] ^= 1;
  CHECK_THROWS_CONTAINING(read(flipped), "incorrect data check");
  CHECK_THROWS_CONTAINING(
      read(kImages.substr(0, 18)),
      "the header declares uint8[2, 1, 2], which is 4 bytes, but the file holds 2");
  CHECK_THROWS_CONTAINING(read(kImages + "x"), "the file holds more than");
  CHECK_THROWS_CONTAINING(read("<html>Not found</html>"), "invalid magic number");
  CHECK_THROWS_CONTAINING(read("\0\0\x08\2\xff\xff\xff\xff\xff\xff\xff\xff"s),
                          "the limit is 16 GiB");
  CHECK_THROWS_CONTAINING(read("\0\0\x08\1\xff\xff\xff\xff"s), "but the file holds 0");
  CHECK_THROWS_CONTAINING(data::read_idx(path + "/absent"), "No such file");
  CHECK_THROWS_CONTAINING(data::read_idx(path), "Is a directory");
}

TEST_CASE_FIXTURE(IdxDirectory, "MNIST files are found under their common name variants") {
  write("t10k-labels.idx1-ubyte", kLabels);
  CHECK_THROWS_CONTAINING(data::read_mnist(path, data::Split::Test),
                          "cannot find t10k-images-idx3-ubyte, with or without .gz");
  write("t10k-images-idx3-ubyte.gz", compress_gzip(kImages));
  const auto [images, labels] = data::read_mnist(path, data::Split::Test);
  CHECK_VALUES(images, {{{{0.0, 1.0}}}, {{{0.2, 0.4}}}});
  CHECK_VALUES(labels, {7, 3});
  write("t10k-labels.idx1-ubyte", "\0\0\x08\1\0\0\0\1\7"s);
  CHECK_THROWS_CONTAINING(data::read_mnist(path, data::Split::Test), "has 2 images, but");
}
