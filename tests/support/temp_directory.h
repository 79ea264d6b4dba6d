// A temporary directory and other helpers for file I/O tests.
#pragma once

#include <zlib.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "support.h"

namespace rote::test {

class TempDirectory {
 public:
  TempDirectory() { REQUIRE(mkdtemp(path.data()) != nullptr); }
  ~TempDirectory() { std::filesystem::remove_all(path); }
  TempDirectory(const TempDirectory&) = delete;
  TempDirectory& operator=(const TempDirectory&) = delete;

  std::string get_path(const std::string& name) const { return path + "/" + name; }

  std::string write(const std::string& name, const std::string& bytes) const {
    std::filesystem::remove(get_path(name));
    std::ofstream(get_path(name), std::ios::binary) << bytes;
    return get_path(name);
  }

  std::string read_file(const std::string& name) const {
    std::ifstream file(get_path(name), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  std::string compress_gzip(const std::string& bytes) const {
    gzFile file = gzopen(get_path("packed").c_str(), "wb");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
    return read_file("packed");
  }

  auto file_count() const { return std::distance(std::filesystem::directory_iterator(path), {}); }

  std::string path = std::filesystem::temp_directory_path() / "rote-XXXXXX";
};

using Names = std::vector<std::string>;

inline Names get_names(const NamedTensors& tensors) {
  Names names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

inline void check_all_same(const NamedTensors& actual, const NamedTensors& expected) {
  CHECK(actual.size() == expected.size());
  for (const auto& [name, tensor] : expected) {
    CHECK(actual.at(name).dtype() == tensor.dtype());
    CHECK(actual.at(name).storage_type() == tensor.storage_type());
    CHECK_SAME(actual.at(name).to_dense(), tensor.to_dense());
  }
}

}  // namespace rote::test
