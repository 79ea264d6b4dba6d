#include <bit>

#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;
using namespace std::string_literals;

namespace {

namespace fs = std::filesystem;

std::string encode_big_endian(std::uint32_t value) {
  value = std::byteswap(value);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string make_chunk(const std::string& type, const std::string& payload) {
  const std::string body = type + payload;
  return encode_big_endian(payload.size()) + body +
         encode_big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

// Encodes `samples`, of shape [channels, height, width], with a gamma of 1 and no filter.
std::string encode_png(const Tensor& samples, int sample_bytes, bool is_interlaced) {
  struct Pass {
    Index row, column, row_step, column_step;
  };
  const std::vector<Pass> adam7 = {{0, 0, 8, 8}, {0, 4, 8, 8}, {4, 0, 8, 4}, {0, 2, 4, 4},
                                   {2, 0, 4, 2}, {0, 1, 2, 2}, {1, 0, 2, 1}};
  std::string rows;
  for (const Pass& pass : is_interlaced ? adam7 : std::vector<Pass>{{0, 0, 1, 1}}) {
    if (pass.column >= samples.size(2)) continue;
    for (Index y = pass.row; y < samples.size(1); y += pass.row_step) {
      rows += '\0';
      for (Index x = pass.column; x < samples.size(2); x += pass.column_step) {
        for (Index channel = 0; channel < samples.size(0); ++channel)
          rows += encode_big_endian(static_cast<std::uint32_t>(at(samples, {channel, y, x})))
                      .substr(4 - sample_bytes);
      }
    }
  }
  uLongf size = compressBound(rows.size());
  std::string compressed(size, '\0');
  compress(reinterpret_cast<Bytef*>(compressed.data()), &size,
           reinterpret_cast<const Bytef*>(rows.data()), rows.size());
  constexpr char kColorTypes[] = {0, 4, 2, 6};
  const std::string header =
      encode_big_endian(samples.size(2)) + encode_big_endian(samples.size(1)) +
      std::string{static_cast<char>(8 * sample_bytes), kColorTypes[samples.size(0) - 1], 0, 0,
                  static_cast<char>(is_interlaced)};
  return "\x89PNG\r\n\x1a\n" + make_chunk("IHDR", header) +
         make_chunk("gAMA", encode_big_endian(100000)) +
         make_chunk("IDAT", compressed.substr(0, size)) + make_chunk("IEND", "");
}

}  // namespace

TEST_CASE_FIXTURE(TempDirectory, "a PNG file decodes to its stored samples") {
  Random random(1);
  for (int round = 0; round < 100; ++round) {
    const auto sample_bytes = static_cast<int>(random.between(1, 2));
    const Index scale = sample_bytes == 2 ? 256 : 1;
    const Shape shape = {random.between(1, 4), random.between(1, 12), random.between(1, 12)};
    const Tensor high_bytes = random.integers(shape, 0, 255).to(kInt64);
    const std::string bytes =
        encode_png(high_bytes * scale + random.integers(shape, 0, scale - 1).to(kInt64),
                   sample_bytes, random.random_bool());
    CHECK_SAME(data::read_image(write("a.png", bytes)),
               high_bytes.narrow(0, 0, shape[0] < 3 ? 1 : 3).expand({3, -1, -1}).to(kUInt8));
    // The last 12 bytes are the IEND chunk.
    const std::string truncated = bytes.substr(0, random.between(8, std::ssize(bytes) - 13));
    CHECK_THROWS_CONTAINING(data::read_image(write("a.png", truncated)), "truncated");
  }
}

TEST_CASE_FIXTURE(TempDirectory, "ImageFolder follows links, and skips no image") {
  const TempDirectory outside;
  fs::create_directories(get_path("cat/directory.png"));
  data::write_png(ones({1, 2, 2}), outside.get_path("a.png"));
  data::write_png(ones({1, 2, 2}), get_path("cat/b.jfif"));
  data::write_png(ones({1, 2, 2}), get_path("cat/mislabeled.bmp"));
  fs::create_directory_symlink(outside.path, get_path("cat/linked"));
  fs::create_directory_symlink(get_path("cat"), outside.get_path("cycle"));
  CHECK(data::ImageFolder(path).size() == 3);
  write("cat/c.webp", "RIFF");
  CHECK_THROWS_CONTAINING(data::ImageFolder(path), "c.webp': the file is neither");
}
