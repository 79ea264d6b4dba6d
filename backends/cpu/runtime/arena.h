// Rote's own TBB arena.
#pragma once

#include "backends/common/kernels.h"
#include "rote/extend/parallel.h"

namespace rote::cpu {

/// Splits `[0, items)` into `chunk_count` even ranges and runs them in parallel. Range i tends to
/// run on the same thread each time. Nested calls run inline.
void run_parallel_chunks(std::int64_t items, int chunk_count, RangeBody body);

/// The number of threads available to a parallel loop started on this thread.
int get_available_threads();

/// Releases the worker threads. No call may be running.
void release_arena();

}  // namespace rote::cpu
