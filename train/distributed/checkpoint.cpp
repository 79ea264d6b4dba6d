// A regular checkpoint with an extra entry for the ranks' RNG states. Only rank 0 accesses the
// file.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/fail.h"
#include "rote/distributed.h"
#include "train/distributed/consistency_check.h"
#include "train/distributed/replica.h"

namespace rote::distributed {
namespace {

constexpr const char* kRandomStatesName = "rote_random_states_of_ranks";
constexpr int64_t kChunkBytes = int64_t{16} << 20;

// A file without a name, which is freed however the process exits. It is in the temporary
// directory, so that the weights are not in memory twice, or in memory if `bytes` do not fit there.
class AnonymousFile {
 public:
  explicit AnonymousFile(int64_t bytes) {
    std::error_code ignored;
    descriptor_ = open(std::filesystem::temp_directory_path(ignored).c_str(),
                       O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (descriptor_ >= 0 && fallocate(descriptor_, 0, 0, bytes) == 0) return;
    if (descriptor_ >= 0) close(descriptor_);
    descriptor_ = memfd_create("rote-checkpoint", MFD_CLOEXEC);
  }
  ~AnonymousFile() { close(descriptor_); }
  AnonymousFile(const AnonymousFile&) = delete;
  AnonymousFile& operator=(const AnonymousFile&) = delete;

  std::string path() const { return formatted("/proc/self/fd/{}", descriptor_); }

 private:
  int descriptor_;
};

// Copies rank 0's file `from` to each other rank's file `to`.
void broadcast_file(const std::string& from, const std::string& to) {
  std::fstream file = rank() == 0
                          ? std::fstream(from, std::ios::in | std::ios::binary)
                          : std::fstream(to, std::ios::in | std::ios::out | std::ios::binary);
  const Tensor chunk = empty(kChunkBytes, kUInt8);
  char* bytes = static_cast<char*>(chunk.transient_data_ptr());
  for (int64_t count = kChunkBytes; count == kChunkBytes;) {
    const int64_t read = rank() == 0 ? file.read(bytes, kChunkBytes).gcount() : 0;
    count = static_cast<int64_t>(
        check_ranks_match("a chunk of a checkpoint", static_cast<double>(read))[0]);
    broadcast(chunk.slice(0, 0, count));
    if (rank() != 0) file.write(bytes, count).flush();
  }
  propagate_failure("load_checkpoint", [&] {
    if (rank() == 0 ? !file.eof() : !file)
      fail("cannot broadcast '{}': out of memory, or the file is unreadable", from);
  });
}

// Returns no states for a file from `Checkpoint::save`. The file has already loaded, so an error
// can only concern this entry.
std::vector<Tensor> load_random_states(const std::string& path) try {
  Tensor states;
  Checkpoint().add(kRandomStatesName, states).load(path);
  return states.unbind(0);
} catch (const Error&) {
  return {};
}

// Loading has set rank 0's RNG state on every rank. A rank with no saved state derives its seed
// from that.
void restore_random_state(const std::string& path) {
  const std::vector<Tensor> states = load_random_states(path);
  if (rank() < std::ssize(states)) return set_rng_state(states[rank()]);
  const SeedGuard seed_guard(randint(INT64_MAX, {}).item<int64_t>(), rank());
  manual_seed(randint(INT64_MAX, {}).item<int64_t>());
}

}  // namespace

void save_checkpoint(const Checkpoint& checkpoint, const std::string& path) {
  check_ranks_match("save_checkpoint");
  detail::Replica::average_local_gradients();
  Tensor states = stack(all_gather(get_rng_state()));
  propagate_failure("save_checkpoint", [&] {
    if (rank() == 0) Checkpoint(checkpoint).add(kRandomStatesName, states).save(path);
  });
}

bool load_checkpoint(const Checkpoint& checkpoint, const std::string& path) {
  std::uintmax_t file_bytes = 0;
  propagate_failure("load_checkpoint", [&] {
    if (rank() != 0 || !std::filesystem::exists(path)) return;
    checkpoint.load(path);
    file_bytes = std::filesystem::file_size(path);
  });
  const auto bytes = static_cast<int64_t>(
      check_ranks_match("load_checkpoint", static_cast<double>(file_bytes))[0]);
  if (bytes == 0) return false;

  const AnonymousFile copy(rank() == 0 ? 0 : bytes);
  broadcast_file(path, copy.path());
  propagate_failure("load_checkpoint", [&] {
    if (rank() == 0) return;
    checkpoint.load(copy.path());
    restore_random_state(copy.path());
  });
  return true;
}

}  // namespace rote::distributed
