#include <format>

#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;

TEST_CASE_FIXTURE(TempDirectory, "LIBSVM lines end in LF, CR or CR LF") {
  for (const std::string end : {"\n", "\r", "\r\n"}) {
    const std::string text = std::format("# rows{0}1 1:2 # first{0}{0}3 2:4{0}", end);
    const auto [features, labels] = data::read_libsvm(write("file", text));
    CHECK_VALUES(features.to_dense(), {{2, 0}, {0, 4}});
    CHECK_VALUES(labels, {1, 3});
    CHECK_THROWS_CONTAINING(data::read_libsvm(write("file", text + "x")), "line 5 of");
    // The first line's terminator starts at the last byte of the reader's buffer.
    const std::string comment((1 << 20) - 1, '#');
    CHECK_THROWS_CONTAINING(data::read_libsvm(write("file", comment + end + "x")), "line 2 of");
  }
}

TEST_CASE_FIXTURE(TempDirectory, "an integer LIBSVM label is exact") {
  const auto read_labels = [&](const char* text) {
    return data::read_libsvm(write("file", text)).target;
  };
  CHECK(read_labels("1 1:1\n16777217 1:1")[1].item<int64_t>() == 16777217);
  CHECK(read_labels("16777216 1:1\n0.1 1:1\n1e30 1:1").dtype() == kFloat32);
  CHECK_THROWS_CONTAINING(read_labels("9007199254740993 1:1"), "beyond 2^53");
}
