#pragma once

#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "base/fail.h"

namespace rote::io {

/// Reads a gzipped or uncompressed file.
class GzipReader {
 public:
  explicit GzipReader(const std::string& path) : file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) fail("cannot open '{}': {}", path, std::strerror(errno));
    gzbuffer(file_.get(), 1U << 17);
  }

  /// Returns the number of bytes read, which is less than `bytes` only at end of file.
  std::size_t read(void* buffer, std::size_t bytes) {
    const std::size_t bytes_read = gzfread(buffer, 1, bytes, file_.get());
    int status = Z_OK;
    const char* message = gzerror(file_.get(), &status);
    if (status != Z_OK) fail("cannot read {}", message);  // zlib's message starts with the path.
    return bytes_read;
  }

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace rote::io
