// A CUDA graph: captured launches that are replayed with one driver call.
#pragma once

#include <functional>

#include "backends/cuda/runtime/stream_state.h"

namespace rote::cuda {

/// The destructor makes no driver call, so it is safe at process exit.
class Graph {
 public:
  /// Captures, without running it, the work that `enqueue` submits to this thread's current stream.
  Graph(Device device, const std::function<void()>& enqueue);
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// The device's context must be current.
  void launch(StreamState& stream_state) const;

 private:
  Device device_;
  CUgraphExec executable_ = nullptr;
};

}  // namespace rote::cuda
