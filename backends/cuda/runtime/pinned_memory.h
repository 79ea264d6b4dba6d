// Segments of page-locked host memory. Locking pages requires a context, which takes hundreds of
// MiB of device memory, so no context is created on a GPU that the program may never use.
#pragma once

#include <cstddef>

namespace rote::cuda {

/// Returns null if out of memory. If there are several GPUs and none has a context yet, locking is
/// deferred until `lock_deferred_segments`.
void* allocate_pinned_segment(std::size_t bytes);
void free_pinned_segment(void* address);

/// Must be called, with a context current, before a GPU accesses pinned memory.
void lock_deferred_segments();

}  // namespace rote::cuda
