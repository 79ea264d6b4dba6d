#include "runtime/profiler/buffer_writer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/fail.h"

namespace rote::detail {
namespace {

constexpr std::size_t kMaxNameLength = 200;
// Bounds the scope rows, so that generated scope names cannot use up the rows needed for ops.
constexpr std::size_t kMaxScopes = 1024;

ProfileBuffer* map_buffer(void* address, int flags, int descriptor) {
  void* mapped = mmap(address, sizeof(ProfileBuffer), PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (mapped == MAP_FAILED) fail("cannot map a profile: {}", std::strerror(errno));
  return static_cast<ProfileBuffer*>(mapped);
}

std::uint64_t thread_id() {
  static constinit thread_local pid_t id = 0;
  if (id == 0) id = static_cast<pid_t>(syscall(SYS_gettid));
  return id;
}

}  // namespace

ProfileBufferWriter::ProfileBufferWriter()
    : buffer_(map_buffer(nullptr, MAP_PRIVATE | MAP_ANONYMOUS, -1)) {
  initialize();
}

ProfileBufferWriter::~ProfileBufferWriter() { munmap(buffer_, sizeof(ProfileBuffer)); }

void ProfileBufferWriter::initialize() {
  for (std::size_t kind = 0; kind < kRowKindCount; ++kind)
    add_row(static_cast<RowKind>(kind), {"(others)"});
  buffer_->process.set(getpid());
  buffer_->start.set(clock_now());
  buffer_->latest.set(buffer_->start.get());
  buffer_->layout = ProfileBuffer::kLayout;
}

Row::Name ProfileBufferWriter::intern_name(std::string_view text) {
  if (const auto found = names_.find(text); found != names_.end()) return found->second;
  const Row::Name name = {static_cast<std::uint32_t>(text_bytes_),
                          static_cast<std::uint32_t>(text.size())};
  text_bytes_ += text.copy(&buffer_->text[name.start], text.size());
  return names_[{&buffer_->text[name.start], name.length}] = name;
}

Row& ProfileBufferWriter::add_row(RowKind kind, const RowNames& names) {
  Row& row = buffer_->rows[buffer_->row_count];
  row.kind = kind;
  RowNames owned;
  for (std::size_t i = 0; i < names.size(); ++i) {
    row.names[i] = intern_name(names[i]);
    owned[i] = {&buffer_->text[row.names[i].start], row.names[i].length};
  }
  rows_[{kind, owned}] = &row;
  ++buffer_->row_count;
  return row;
}

Row& ProfileBufferWriter::row(RowKind kind, const RowNames& names) {
  RowNames truncated;
  for (std::size_t i = 0; i < names.size(); ++i) truncated[i] = names[i].substr(0, kMaxNameLength);
  const std::scoped_lock lock(mutex_);
  if (const auto found = rows_.find({kind, truncated}); found != rows_.end()) return *found->second;
  const bool is_full = buffer_->row_count == buffer_->rows.size() ||
                       text_bytes_ + Row::kNames * kMaxNameLength >= buffer_->text.size() ||
                       (kind == RowKind::Scope && ++scope_count_ > kMaxScopes);
  return is_full ? buffer_->rows[static_cast<std::size_t>(kind)] : add_row(kind, truncated);
}

Row& ProfileBufferWriter::cache_row(const Identity& identity, Row& row) {
  const std::scoped_lock lock(mutex_);
  if (2 * row_cache_count_ >= row_cache_.size()) return row;
  std::size_t slot_index = first_slot(identity);
  while (row_cache_[slot_index].row != nullptr) slot_index = (slot_index + 1) % row_cache_.size();
  row_cache_[slot_index].identity = identity;
  row_cache_[slot_index].row.store(&row, std::memory_order_release);
  ++row_cache_count_;
  return row;
}

void ProfileBufferWriter::add_span(const Row& row, std::int64_t start, std::int64_t end,
                                   bool missed) {
  ProfileBuffer::Span& span = buffer_->spans[buffer_->span_count.add(1) % buffer_->spans.size()];
  span.start.set(start);
  span.length.set(end - start);
  span.packed_info.set(thread_id() << 32 | (&row - buffer_->rows.data()) << 1 | (missed ? 1 : 0));
  buffer_->latest.set(end);
}

// Writes the entire file before mapping it. Otherwise a full disk would raise SIGBUS on a later
// store.
void ProfileBufferWriter::publish(const std::string& directory) {
  std::string temp_path = directory + "/XXXXXX";
  const int descriptor = mkostemp(temp_path.data(), O_CLOEXEC);
  const bool is_written =
      descriptor >= 0 &&
      write(descriptor, buffer_, sizeof(ProfileBuffer)) == sizeof(ProfileBuffer) &&
      std::rename(temp_path.c_str(),
                  formatted("{}{}", temp_path, ProfileBuffer::kSuffix).c_str()) == 0;
  const int saved_errno = errno;
  if (is_written) map_buffer(buffer_, MAP_SHARED | MAP_FIXED, descriptor);
  if (descriptor >= 0) close(descriptor);
  if (!is_written)
    fail("cannot write a profile in '{}': {}", directory, std::strerror(saved_errno));
}

void ProfileBufferWriter::reset_after_fork() {
  map_buffer(buffer_, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1);
  names_.clear();
  rows_.clear();
  text_bytes_ = scope_count_ = row_cache_count_ = 0;
  for (RowCacheSlot& slot : row_cache_) slot.row = nullptr;
  initialize();
}

}  // namespace rote::detail
