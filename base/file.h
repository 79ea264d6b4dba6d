// File reads and atomic file writes.
#pragma once

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

#include "base/fail.h"
#include "rote/creation.h"

namespace rote::io {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept { return std::swap(fd_, other.fd_), *this; }
  ~Descriptor();

  int get() const { return fd_; }

 private:
  int fd_;
};

/// Throws unless `count` is at most `remaining_bytes`.
void require_bytes(std::uint64_t count, std::uint64_t remaining_bytes);

/// A sequence of bytes whose length is known. Reading past the end throws.
class InputStream {
 public:
  using ReadFunction = std::function<void(std::uint64_t offset, void* buffer, std::size_t count)>;

  /// `read_function` is called with consecutive ranges of [0, size), and must fill its buffer.
  InputStream(std::uint64_t size, ReadFunction read_function)
      : size_(size), read_function_(std::move(read_function)) {}

  std::uint64_t remaining_bytes() const { return size_ - offset_; }
  void read(void* buffer, std::size_t count);
  std::string read_string(std::uint64_t count);
  std::string read_rest() { return read_string(remaining_bytes()); }

  /// Reads one little-endian value.
  template <class T>
  T read_number() {
    T value;
    read(&value, sizeof value);
    return value;
  }

 private:
  std::uint64_t size_;
  std::uint64_t offset_ = 0;
  ReadFunction read_function_;
};

/// A regular file that is open for reading.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  std::uint64_t size() const { return size_; }
  void read_at(std::uint64_t offset, void* buffer, std::size_t count) const;
  /// Returns a stream from `offset` to the end of the file, which must outlive the stream.
  InputStream open_stream(std::uint64_t offset = 0) const;
  /// Returns the first `max_bytes` bytes, or all of a shorter file.
  std::string read_prefix(std::uint64_t max_bytes) const {
    return open_stream().read_string(std::min(max_bytes, size_));
  }

 private:
  friend class Mapping;

  Descriptor descriptor_;
  std::uint64_t size_;
};

/// A copy-on-write mapping of a file: writes to the memory do not reach the file.
class Mapping {
 public:
  explicit Mapping(const InputFile& file);
  explicit Mapping(const std::string& path) : Mapping(InputFile(path)) {}
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

/// Reads a byte buffer sequentially. Reading past the end throws.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(std::uint64_t count) {
    require_bytes(count, rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  /// Reads one little-endian value.
  template <class T>
  T number() {
    T value;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
};

template <class T>
std::string as_raw_bytes(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// `tensor` must be contiguous and on the CPU.
inline std::string_view as_raw_bytes(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.transient_data_ptr()), tensor.nbytes()};
}

/// Follows the symbolic links at the end of `path`. The result is absolute and need not exist.
std::filesystem::path follow_links(const std::filesystem::path& path);

/// Returns 16 random hexadecimal digits, which do not depend on any seed.
std::string make_unique_token();

/// A regular file that is open for writing.
class OutputFile {
 public:
  /// Creates `path`, which must not exist.
  explicit OutputFile(const std::filesystem::path& path);

  /// Copies the permissions of `source`, if it exists, and its owner and group where permitted.
  void copy_attributes(const std::filesystem::path& source) const;
  void write(std::string_view bytes) { write_at(end_, bytes); }
  void write_at(std::uint64_t offset, std::string_view bytes);
  void sync() const;

 protected:
  explicit OutputFile(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

 private:
  Descriptor descriptor_;
  std::uint64_t end_ = 0;
};

/// Writes a temporary file, which `commit` syncs to disk and renames to the target of `path`.
/// Writers of one target on one host run one at a time if the file system has locks.
class AtomicFileWriter : public OutputFile {
 public:
  using RecoveryFunction = std::function<void(const std::filesystem::path&)>;

  /// Throws if the target is read-only or not a regular file. If a killed writer left a temporary
  /// file, `recover` is called with its path before it is truncated.
  explicit AtomicFileWriter(const std::string& path, const RecoveryFunction& recover = {});
  ~AtomicFileWriter();
  AtomicFileWriter(const AtomicFileWriter&) = delete;
  AtomicFileWriter& operator=(const AtomicFileWriter&) = delete;

  void commit();

 private:
  struct Temporary;
  static Temporary open_temporary(const std::string& path, const RecoveryFunction& recover);
  explicit AtomicFileWriter(Temporary temporary);

  std::filesystem::path target_;
  std::filesystem::path temporary_path_;
  bool is_committed_ = false;
};

/// Reverses the byte order of each `width`-byte element.
inline void swap_bytes(void* values, std::size_t bytes, std::size_t width) {
  auto* data = static_cast<std::byte*>(values);
  for (std::size_t i = 0; width > 1 && i < bytes; i += width)
    std::reverse(data + i, data + i + width);
}

/// Prefixes the message of any exception from `action` with "cannot VERB 'PATH': ".
template <class Action>
auto with_path_context(std::string_view verb, const std::string& path, const Action& action) {
  const auto message = [&](const std::exception& error) {
    return formatted("cannot {} '{}': {}", verb, path, error.what());
  };
  try {
    return action();
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(message(error));
  } catch (const std::exception& error) {
    throw Error(message(error));
  }
}

}  // namespace rote::io
