#pragma once

#include "backends/cuda/runtime/stream_state.h"

namespace rote::cuda {

/// Stages the upload through pinned memory, so it neither synchronizes nor reads `source` after it
/// returns.
void upload_staged(StreamState& stream_state, void* target, const void* source, std::size_t bytes);

/// The number of staged uploads on this thread.
inline constinit thread_local std::uint64_t staged_upload_count = 0;

}  // namespace rote::cuda
