// An event file is a series of TFRecords, each with one Event message of protocol buffers.
#include <crc32c/crc32c.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <fstream>
#include <mutex>

#include "base/file.h"
#include "rote/files.h"

namespace rote {
namespace {

using io::as_raw_bytes;

std::string encode_varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

enum class WireType : std::uint8_t { Varint = 0, Fixed64 = 1, LengthDelimited = 2, Fixed32 = 5 };

std::string encode_field(unsigned number, WireType wire_type, std::string_view bytes) {
  return encode_varint(number << 3 | static_cast<unsigned>(wire_type))
      .append(wire_type == WireType::LengthDelimited ? encode_varint(bytes.size()) : "")
      .append(bytes);
}

std::string append_checksum(const std::string& bytes) {
  return bytes + as_raw_bytes(std::rotr(crc32c::Crc32c(bytes), 15) + 0xa282ead8U);
}

double get_wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

class SummaryWriter::File {
 public:
  explicit File(const std::string& path)
      : path_(path), out_(path, std::ios::binary | std::ios::app) {}

  void add_event(const std::string& fields) {
    const std::string event =
        encode_field(1, WireType::Fixed64, as_raw_bytes(get_wall_time())) + fields;
    const std::scoped_lock lock(mutex_);
    if (!(out_ << append_checksum(as_raw_bytes<std::uint64_t>(event.size()))
               << append_checksum(event) << std::flush))
      fail("SummaryWriter: cannot write '{}'", path_);
  }

 private:
  std::string path_;
  std::ofstream out_;
  std::mutex mutex_;
};

SummaryWriter::SummaryWriter(const std::string& directory) {
  static constinit std::atomic<int> count{0};
  io::with_path_context("create", directory,
                        [&] { std::filesystem::create_directories(directory); });
  file_ = std::make_shared<File>(formatted("{}/events.out.tfevents.{:.0f}.rote.{}.{}", directory,
                                           get_wall_time(), getpid(), count++));
  file_->add_event(encode_field(3, WireType::LengthDelimited, "brain.Event:2"));
}

void SummaryWriter::add_scalar(std::string_view tag, double value, int64_t step) const {
  const std::string point =
      encode_field(1, WireType::LengthDelimited, tag) +
      encode_field(2, WireType::Fixed32, as_raw_bytes(static_cast<float>(value)));
  file_->add_event(encode_field(2, WireType::Varint, encode_varint(step)) +
                   encode_field(5, WireType::LengthDelimited,
                                encode_field(1, WireType::LengthDelimited, point)));
}

}  // namespace rote
