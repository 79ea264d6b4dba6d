#pragma once

#include <functional>
#include <map>

#include "base/file.h"

namespace rote::io {

class ZipReader {
 public:
  /// Rejects an archive whose entries overlap, exceed deflate's maximum ratio, or do not fit in
  /// memory. `file` must outlive the reader.
  explicit ZipReader(const InputFile& file);

  /// In the archive's order.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const { return indices_.contains(name); }
  /// Calls `consume` with the entry's uncompressed bytes, and then verifies their checksum.
  void read(const std::string& name, const std::function<void(InputStream&)>& consume) const;
  std::string read_string(const std::string& name) const;

 private:
  std::shared_ptr<void> archive_;
  std::vector<std::string> names_;
  std::map<std::string, unsigned> indices_;
};

/// `entry(i)` returns the name and the bytes of entry i.
void write_zip(OutputFile& file, std::size_t count, bool compress,
               const std::function<std::pair<std::string, std::string>(std::size_t)>& entry);

}  // namespace rote::io
