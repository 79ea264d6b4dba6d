// IDX: two zero bytes, a type code, the rank, a 32-bit size for each dimension, then the values.
// All numbers are big-endian.
#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <memory>

#include "base/file.h"
#include "rote/creation.h"
#include "rote/data.h"
#include "rote/functions.h"
#include "train/io/gzip.h"

namespace rote::data {
namespace {

constexpr std::size_t kMaxDimensions = 16;
constexpr std::int64_t kMaxBytes = std::int64_t{16} << 30;

class Reader : public io::GzipReader {
 public:
  explicit Reader(const std::string& path) : GzipReader(path), path_(path) {}

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<const Args&...> reason, const Args&... args) const {
    fail("'{}' is not a valid IDX file: {}", path_, formatted<Args...>(reason, args...));
  }

 private:
  std::string path_;
};

std::optional<Dtype> decode_dtype(unsigned char code) {
  switch (code) {
    case 0x08: return kUInt8;
    case 0x09: return kInt8;
    case 0x0B: return kInt16;
    case 0x0C: return kInt32;
    case 0x0D: return kFloat32;
    case 0x0E: return kFloat64;
    default: return std::nullopt;
  }
}

TensorSpec read_header(Reader& reader) {
  std::array<unsigned char, 4> magic{};
  if (reader.read(magic.data(), magic.size()) < magic.size())
    reader.reject("the file is shorter than an IDX header");
  const std::optional<Dtype> dtype = decode_dtype(magic[2]);
  if (magic[0] != 0 || magic[1] != 0 || !dtype) reader.reject("invalid magic number");
  if (magic[3] > kMaxDimensions)
    reader.reject("the header declares {} dimensions, and the limit is {}", magic[3],
                  kMaxDimensions);
  Dims sizes;
  auto bytes = static_cast<double>(element_size(*dtype));
  while (sizes.size() < magic[3]) {
    std::uint32_t size = 0;
    if (reader.read(&size, sizeof size) < sizeof size) reader.reject("the header is truncated");
    io::swap_bytes(&size, sizeof size, sizeof size);
    bytes *= std::max<std::uint32_t>(size, 1);
    sizes.push_back(size);
  }
  if (bytes > static_cast<double>(kMaxBytes))
    reader.reject("the header declares {}{}, and the limit is 16 GiB", *dtype, IntArrayRef(sizes));
  return {*dtype, kCPU, sizes};
}

// Some unpackers, and some copies of the data, have a dot before "idx".
std::string find_file(const std::filesystem::path& directory, const std::string& stem, int rank) {
  for (const char* separator : {"-", "."}) {
    for (const char* suffix : {"", ".gz"}) {
      const std::filesystem::path path =
          directory / formatted("{}{}idx{}-ubyte{}", stem, separator, rank, suffix);
      std::error_code unreadable;
      if (std::filesystem::is_regular_file(path, unreadable)) return path;
    }
  }
  fail("cannot find {}-idx{}-ubyte, with or without .gz, in '{}'", stem, rank, directory.string());
}

Tensor read_bytes(const std::string& path, int rank) {
  Tensor values = read_idx(path);
  if (values.dtype() != kUInt8 || values.dim() != rank)
    fail("'{}' should hold uint8 in {} dimensions, not {}", path, rank, values.spec());
  return values;
}

}  // namespace

Tensor read_idx(const std::string& path) {
  Reader reader(path);
  const TensorSpec spec = read_header(reader);
  // Memory grows with what the file really holds, not with what its header claims.
  std::vector<std::byte> bytes;
  while (bytes.size() < spec.span_bytes()) {
    const std::size_t old_size = bytes.size();
    bytes.resize(std::min(spec.span_bytes(), std::max<std::size_t>(2 * old_size, 1U << 20)));
    const std::size_t bytes_read =
        old_size + reader.read(&bytes[old_size], bytes.size() - old_size);
    if (bytes_read < bytes.size())
      reader.reject("the header declares {}, which is {} bytes, but the file holds {}", spec,
                    spec.span_bytes(), bytes_read);
  }
  // Reading past the end also makes zlib check its checksum.
  if (std::byte extra{}; reader.read(&extra, 1) > 0)
    reader.reject("the file holds more than the {} that the header declares", spec);
  io::swap_bytes(bytes.data(), bytes.size(), element_size(spec.dtype()));
  return from_blob(bytes.data(), spec.sizes(), spec.dtype()).clone();
}

Samples read_mnist(const std::string& directory, Split split) {
  const std::string prefix = split == Split::Train ? "train" : "t10k";
  const std::string labels_path = find_file(directory, prefix + "-labels", 1);
  const std::string images_path = find_file(directory, prefix + "-images", 3);
  const Tensor labels = read_bytes(labels_path, 1);
  const Tensor images = read_bytes(images_path, 3);
  if (images.size(0) != labels.size(0))
    fail("'{}' has {} images, but '{}' has {} labels", images_path, images.size(0), labels_path,
         labels.size(0));
  return {images.unsqueeze(1) / 255, labels.to(kInt64)};
}

}  // namespace rote::data
