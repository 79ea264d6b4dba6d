#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <random>

namespace rote::io {
namespace {

namespace fs = std::filesystem;

constexpr int kCreateFlags = O_WRONLY | O_CREAT | O_EXCL;

template <class Result>
Result check_syscall(Result result) {
  if (result < 0) fail("{}", std::system_category().message(errno));
  return result;
}

struct stat get_stat(const Descriptor& file) {
  struct stat file_stat = {};
  check_syscall(fstat(file.get(), &file_stat));
  return file_stat;
}

void require_regular_file(const struct stat& file_stat) {
  if (!S_ISREG(file_stat.st_mode)) fail("not a regular file");
}

// rename ignores the type and the permissions of the file that it replaces.
void require_replaceable(const fs::path& path) {
  struct stat file_stat = {};
  if (stat(path.c_str(), &file_stat) != 0) return;
  require_regular_file(file_stat);
  if ((file_stat.st_mode & 0222) == 0) fail("the file is read-only");
  check_syscall(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS));
}

// Errors are ignored: a directory may be unreadable, and some file systems cannot sync one.
void sync_directory(const fs::path& directory) {
  const int fd = open(directory.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return;
  fsync(fd);
  close(fd);
}

}  // namespace

Descriptor::Descriptor(const fs::path& path, int flags)
    : fd_(check_syscall(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666))) {}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

void require_bytes(std::uint64_t count, std::uint64_t remaining_bytes) {
  if (count > remaining_bytes)
    fail("unexpected end of data: expected {} more bytes, but {} remain", count, remaining_bytes);
}

void InputStream::read(void* buffer, std::size_t count) {
  require_bytes(count, remaining_bytes());
  if (count > 0) read_function_(std::exchange(offset_, offset_ + count), buffer, count);
}

std::string InputStream::read_string(std::uint64_t count) {
  require_bytes(count, remaining_bytes());
  std::string bytes(count, '\0');
  read(bytes.data(), count);
  return bytes;
}

InputFile::InputFile(const fs::path& path) : descriptor_(path, O_RDONLY) {
  const struct stat file_stat = get_stat(descriptor_);
  require_regular_file(file_stat);
  size_ = file_stat.st_size;
}

void InputFile::read_at(std::uint64_t offset, void* buffer, std::size_t count) const {
  for (std::size_t total = 0; total < count;) {
    const auto bytes_read = check_syscall(
        TEMP_FAILURE_RETRY(pread(descriptor_.get(), static_cast<char*>(buffer) + total,
                                 count - total, static_cast<off_t>(offset + total))));
    if (bytes_read == 0) fail("unexpected end of file at byte {}", offset + total);
    total += bytes_read;
  }
}

InputStream InputFile::open_stream(std::uint64_t offset) const {
  require_bytes(offset, size_);
  return {size_ - offset, [this, offset](std::uint64_t position, void* buffer, std::size_t count) {
            read_at(offset + position, buffer, count);
          }};
}

Mapping::Mapping(const InputFile& file) {
  if (file.size() == 0) return;
  void* memory = mmap(nullptr, file.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                      file.descriptor_.get(), 0);
  check_syscall(memory == MAP_FAILED ? -1 : 0);
  bytes_ = {static_cast<const char*>(memory), file.size()};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

fs::path follow_links(const fs::path& path) {
  constexpr int kMaxLinks = 40;
  fs::path target = fs::absolute(path);
  for (int link_count = 0; fs::is_symlink(target); ++link_count) {
    if (link_count == kMaxLinks) fail("{}", std::system_category().message(ELOOP));
    target = target.parent_path() / fs::read_symlink(target);
  }
  return target;
}

std::string make_unique_token() {
  std::random_device entropy;
  return formatted("{:08x}{:08x}", entropy(), entropy());
}

OutputFile::OutputFile(const fs::path& path) : descriptor_(path, kCreateFlags) {}

// Errors are ignored: FAT and some network file systems have no owners or permissions.
void OutputFile::copy_attributes(const fs::path& source) const {
  struct stat source_stat = {};
  if (stat(source.c_str(), &source_stat) != 0) return;
  std::ignore = fchown(descriptor_.get(), static_cast<uid_t>(-1), source_stat.st_gid);
  fchmod(descriptor_.get(), (source_stat.st_mode & 0777) | S_IWUSR);
  std::ignore = fchown(descriptor_.get(), source_stat.st_uid, static_cast<gid_t>(-1));
}

void OutputFile::write_at(std::uint64_t offset, std::string_view bytes) {
  end_ = std::max(end_, offset + bytes.size());
  while (!bytes.empty()) {
    const auto written = check_syscall(TEMP_FAILURE_RETRY(
        pwrite(descriptor_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset))));
    bytes.remove_prefix(written);
    offset += written;
  }
}

void OutputFile::sync() const { check_syscall(fsync(descriptor_.get())); }

struct AtomicFileWriter::Temporary {
  fs::path target;
  fs::path path;
  Descriptor descriptor;
};

// A fixed temporary name under flock leaves at most one stale file if the process is killed. The
// previous lock holder may have renamed the file, so retry until the inode still has that name.
// The name depends on the host, because the locks of some network file systems are local to a host.
// Without flock, only a unique name keeps concurrent writers apart.
AtomicFileWriter::Temporary AtomicFileWriter::open_temporary(const std::string& path,
                                                             const RecoveryFunction& recover) {
  require_replaceable(path);
  const fs::path target = follow_links(path);
  const auto get_path = [&](const std::string& token) {
    return target.parent_path() / formatted("rote-{}.partial", token);
  };
  utsname host = {};
  check_syscall(uname(&host));
  const fs::path fixed_path =
      get_path(formatted("{:016x}", std::hash<std::string>()(host.nodename / target.filename())));
  for (;;) {
    Descriptor file(fixed_path, O_WRONLY | O_CREAT | O_NOFOLLOW);
    if (TEMP_FAILURE_RETRY(flock(file.get(), LOCK_EX)) != 0) {
      if (get_stat(file).st_size == 0) unlink(fixed_path.c_str());
      const fs::path unique_path = get_path(make_unique_token());
      return {target, unique_path, Descriptor(unique_path, kCreateFlags)};
    }
    struct stat path_stat = {};
    if (stat(fixed_path.c_str(), &path_stat) != 0 || path_stat.st_ino != get_stat(file).st_ino)
      continue;
    if (recover && path_stat.st_size > 0) recover(fixed_path);
    check_syscall(ftruncate(file.get(), 0));
    return {target, fixed_path, std::move(file)};
  }
}

AtomicFileWriter::AtomicFileWriter(const std::string& path, const RecoveryFunction& recover)
    : AtomicFileWriter(open_temporary(path, recover)) {}

AtomicFileWriter::AtomicFileWriter(Temporary temporary)
    : OutputFile(std::move(temporary.descriptor)),
      target_(std::move(temporary.target)),
      temporary_path_(std::move(temporary.path)) {
  copy_attributes(target_);
}

AtomicFileWriter::~AtomicFileWriter() {
  if (!is_committed_) unlink(temporary_path_.c_str());
}

void AtomicFileWriter::commit() {
  sync();
  check_syscall(rename(temporary_path_.c_str(), target_.c_str()));
  is_committed_ = true;
  sync_directory(target_.parent_path());
}

}  // namespace rote::io
