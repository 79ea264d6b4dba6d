// The caching allocator for device memory and pinned host memory. It also tracks which streams have
// accessed each block, from which cross-stream dependencies are derived.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <tuple>
#include <vector>

#include "backends/cuda/runtime/stream_state.h"

namespace rote::cuda {

using StreamPositions = SmallVector<StreamPosition, 2>;

class Pool {
 public:
  /// For the CPU, returns the pool of pinned memory.
  static Pool& of(Device device);

  /// A freed device block returns to the free list of the stream that allocated it, which can reuse
  /// it immediately. `stream_state` is null for pinned memory.
  void* allocate(std::size_t bytes, StreamState* stream_state);
  void deallocate(void* address) noexcept;
  bool contains(const void* address);
  /// Releases all unused segments to the driver, after synchronizing the streams that last used
  /// them.
  void trim();
  MemoryStats stats();

  /// The stream positions that must complete before the block at `address` is read or written.
  /// Empty if this pool does not own `address`.
  StreamPositions get_conflicts(const void* address, bool writes);
  void record_use(const void* address, StreamPosition position, bool writes);
  /// Marks every block as just written. Called when use tracking is turned on.
  void assume_all_written();

 private:
  struct Block {
    std::size_t bytes;
    StreamState* stream_state;
    bool is_small;  ///< Small blocks use separate segments, to avoid pinning large ones.
    bool starts_segment;
    bool is_free = false;
    StreamPositions written = {};  ///< The last write, if any.
    StreamPositions read = {};     ///< Reads since that write; one per stream.
  };
  using Blocks = std::map<std::byte*, Block, std::less<>>;
  using FreeKey = std::tuple<StreamState*, bool, std::size_t, std::byte*>;

  explicit Pool(Device device);
  static FreeKey get_free_key(Blocks::iterator block);
  static StreamPositions get_cross_stream_uses(const Block& block);
  Block* find_block(const void* address);
  Blocks::iterator take_best_fit(std::size_t bytes, StreamState* stream_state);
  Blocks::iterator add_segment(std::size_t bytes, StreamState* stream_state);
  void* allocate_from_driver(std::size_t bytes);
  void free_segment(void* address) const;
  [[noreturn]] void fail_out_of_memory(std::size_t bytes) const;
  void add_to_free_list(Blocks::iterator block);
  void reclaim(bool should_wait);
  void release_segments();

  const Device device_;
  const bool is_caching_;
  std::mutex mutex_;
  Blocks blocks_;
  std::set<FreeKey> free_;
  std::vector<Blocks::iterator> in_flight_;  // Freed, but another stream may still be using them.
  MemoryStats stats_;
};

/// Scopes one op on a stream. `add_access` makes the stream wait for conflicting earlier accesses,
/// and the destructor records the op's own.
class StreamAccessGuard {
 public:
  explicit StreamAccessGuard(StreamState& stream_state) : stream_state_(stream_state) {}
  ~StreamAccessGuard();
  StreamAccessGuard(const StreamAccessGuard&) = delete;
  StreamAccessGuard& operator=(const StreamAccessGuard&) = delete;

  void add_access(Device device, const void* address, bool writes);

 private:
  struct Access {
    Pool* pool;
    const void* address;
    bool writes;
  };

  StreamState& stream_state_;
  SmallVector<Access, 8> accesses_;
};

}  // namespace rote::cuda
