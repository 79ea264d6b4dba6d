#include "backends/cuda/runtime/graph.h"

#include <vector>

#include "backends/cuda/runtime/resources.h"
#include "rote/extend/result_cache.h"

namespace rote::cuda {
namespace {

// Per-device capture state. Outlives its graphs, since `finalize` destroys captures before it
// releases resources.
struct CaptureState {
  explicit CaptureState(Device) {
    check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  }
  ~CaptureState() {
    destroy_pending();
    cuStreamDestroy(stream);
  }
  CaptureState(const CaptureState&) = delete;
  CaptureState& operator=(const CaptureState&) = delete;

  // The driver defers the destruction of a running graph until it completes.
  void destroy_pending() {
    for (CUgraphExec executable : std::exchange(pending_destruction, {}))
      cuGraphExecDestroy(executable);
  }

  std::mutex mutex;
  CUstream stream = nullptr;  // The default stream cannot be captured.
  std::vector<CUgraphExec> pending_destruction;
};

}  // namespace

Graph::Graph(Device device, const std::function<void()>& enqueue) : device_(device) {
  const ContextScope context(device);
  auto& state = resource<CaptureState>(device);
  const std::scoped_lock lock(state.mutex);
  state.destroy_pending();
  std::unique_lock capture_lock(get_capture_mutex(device));
  // Relaxed mode, since other threads keep allocating and synchronizing during the capture.
  check(cuStreamBeginCapture(state.stream, CU_STREAM_CAPTURE_MODE_RELAXED), "capturing a graph");
  StreamState::capture_stream = state.stream;
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  StreamState::capture_stream = nullptr;
  CUgraph graph = nullptr;
  CUresult result = cuStreamEndCapture(state.stream, &graph);
  capture_lock.unlock();
  if (result == CUDA_SUCCESS && !failure)
    result = cuGraphInstantiateWithFlags(&executable_, graph, 0);
  if (graph != nullptr) cuGraphDestroy(graph);
  if (failure) std::rethrow_exception(failure);
  check(result, "capturing a graph");
}

Graph::~Graph() {  // NOLINT(bugprone-exception-escape)
  const CallScope finalize_guard;
  auto& state = resource<CaptureState>(device_);
  const std::scoped_lock lock(state.mutex);
  state.pending_destruction.push_back(executable_);
}

void Graph::launch(StreamState& stream_state) const {
  check(cuGraphLaunch(executable_, stream_state.handle()), "launching a graph");
}

}  // namespace rote::cuda
