// Non-temporal stores, which write a result too large for the cache without first reading the
// destination.
#pragma once

#include <hwy/cache_control.h>

#include "backends/cpu/loops/tile.h"

namespace rote::cpu {

/// Returns a function that copies tiles with contiguous rows into `result` with non-temporal
/// stores, or null if `result` may fit in the cache. Call it inside a StreamingStoreGuard.
Convert find_streaming_copy(const TensorSpec& result);

/// The destructor issues a store fence, which makes the non-temporal stores visible to other
/// threads.
class StreamingStoreGuard {
 public:
  explicit StreamingStoreGuard(bool is_used) : is_used_(is_used) {}
  ~StreamingStoreGuard() {
    if (is_used_) hwy::FlushStream();
  }
  StreamingStoreGuard(const StreamingStoreGuard&) = delete;
  StreamingStoreGuard& operator=(const StreamingStoreGuard&) = delete;

 private:
  bool is_used_;
};

}  // namespace rote::cpu
