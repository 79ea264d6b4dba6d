// The driver API, and the few runtime API and CUB functions that Rote calls. Work counts as pending
// until the host synchronizes with it, which is the weakest guarantee of a real driver.
#include <cuda_runtime_api.h>

#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cuda/vendor/sort.h"
#include "machine.h"

using namespace cuda_emulator;

struct CUevent_st {
  int device;
  bool is_timed;
  Clock clock = {};
  long launches = 0;
};

struct CUgraphExec_st {
  CUgraph_st graph;
};

namespace {

template <class Body>
CUresult guard_driver_call(const Body& body) {
  return run_guarded(CUDA_ERROR_ILLEGAL_STATE, body);
}

void* to_address(CUdeviceptr pointer) { return std::bit_cast<void*>(pointer); }

// Device 0 is a Hopper and the others are Amperes.
int get_major_version(int device) { return device == 0 ? 9 : 8; }

CUresult query_progress(const Clock& clock) {
  return machine().host.covers(clock) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void copy_with_host(void* to, const void* from, std::size_t bytes, CUstream stream, bool uploads) {
  Work work(uploads ? "upload" : "download", stream);
  if (machine().is_dry_run) {
    if (!uploads) std::memset(to, 0, bytes);
    return;
  }
  const auto* host = static_cast<const std::byte*>(uploads ? from : to);
  work.access(uploads ? to : from, bytes, uploads);
  const Allocation* pinned = machine().find_allocation(host);
  require(pinned == nullptr || pinned->device == kHost,
          "a device pointer is passed for host memory");
  if (pinned != nullptr) work.access(host, bytes, !uploads);
  std::memcpy(to, from, bytes);
  if (pinned == nullptr) return;
  std::vector<PendingCopy>& pending = machine().pending_copies;
  std::erase_if(pending, [&](const PendingCopy& copy) {
    return !uploads && copy.host < host + bytes && host < copy.host + copy.content.size();
  });
  pending.push_back({work.epoch(), host, {host, host + bytes}});
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned) {
  return machine().contexts.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) {
  return guard_driver_call([&] { *version = CUDA_VERSION; });
}
CUresult cuDeviceGetCount(int* count) {
  return guard_driver_call([&] { *count = static_cast<int>(machine().contexts.size()); });
}
CUresult cuDeviceGet(CUdevice* device, int index) {
  return guard_driver_call([&] { *device = machine().contexts.at(index).device; });
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected"
                                        : "the emulator detected a violation";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return guard_driver_call([&] {
    *value =
        attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? get_major_version(device) : 0;
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = kMultiprocessorCount;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return guard_driver_call([&] {
    *context = &machine().contexts.at(device);
    machine().started_contexts |= 1U << device;
  });
}
CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current_context(), CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current_context() = context, CUDA_SUCCESS; }
CUresult cuCtxEnablePeerAccess(CUcontext, unsigned) { return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED; }

CUresult cuCtxSynchronize() {
  return guard_driver_call([&] {
    Clock all;
    for (const auto& stream : machine().streams) {
      if (stream->device != current_device()) continue;
      require(stream->capture_graph == nullptr, "cuCtxSynchronize invalidates a stream capture");
      all.join(stream->clock);
    }
    machine().wait_for(all);
  });
}

CUresult cuMemAlloc(CUdeviceptr* pointer, std::size_t bytes) {
  return guard_driver_call([&] {
    *pointer = reinterpret_cast<CUdeviceptr>(machine().allocate(current_device(), bytes));
    return *pointer != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemHostAlloc(void** address, std::size_t bytes, unsigned) {
  return guard_driver_call([&] {
    machine().pinned_allocation_device = current_device();
    *address = machine().allocate(kHost, bytes);
    return *address != nullptr ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemHostRegister(void* address, std::size_t bytes, unsigned) {
  return guard_driver_call([&] {
    machine().pinned_allocation_device = current_device();
    machine().register_host_memory(address, bytes);
  });
}
CUresult cuMemHostUnregister(void* address) {
  return guard_driver_call([&] {
    current_device();
    machine().unregister_host_memory(address);
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return guard_driver_call([&] { machine().free(to_address(pointer)); });
}
CUresult cuMemFreeHost(void* address) {
  return guard_driver_call([&] { machine().free(address); });
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return guard_driver_call([&] {
    *total = machine().memory_limit;
    *free = *total - std::min(*total, machine().used_bytes[current_device()]);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  return guard_driver_call([&] { copy_with_host(to_address(to), from, bytes, stream, true); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return guard_driver_call([&] { copy_with_host(to, to_address(from), bytes, stream, false); });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, std::size_t bytes, CUstream stream) {
  return guard_driver_call([&] {
    if (skip_in_dry_run("peer copy", stream)) return;
    Work work("peer copy", stream);
    work.allows_peer_access = true;
    work.access(to_address(from), bytes, false);
    work.access(to_address(to), bytes, true);
    require(machine().find_allocation(to_address(to))->device == to_context->device &&
                machine().find_allocation(to_address(from))->device == from_context->device,
            "a peer copy's contexts do not match its pointers");
    std::memcpy(to_address(to), to_address(from), bytes);
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return guard_driver_call([&] {
    require(flags == CU_STREAM_NON_BLOCKING, "stream flags must be CU_STREAM_NON_BLOCKING");
    *stream = &machine().add_stream(current_device());
    ++machine().live_objects;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return guard_driver_call([&] {
    machine().stream(stream).is_destroyed = true;
    --machine().live_objects;
  });
}

CUresult cuStreamQuery(CUstream stream) {
  return guard_driver_call([&] { return query_progress(machine().stream(stream).clock); });
}
CUresult cuStreamSynchronize(CUstream stream) {
  return guard_driver_call([&] { machine().wait_for(machine().stream(stream).clock); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return guard_driver_call([&] {
    ++machine().stream_waits;
    if (!machine().ignores_stream_waits) machine().stream(stream).clock.join(event->clock);
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  const CUresult result = guard_driver_call([&] {
    require(stream != nullptr && stream->capture_graph == nullptr,
            "cannot capture the default stream or a stream that is already capturing");
    stream->capture_graph = new CUgraph_st;
    ++machine().live_objects;
  });
  if (machine().on_capture_begin) machine().on_capture_begin();
  return result;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return guard_driver_call([&] { *graph = std::exchange(stream->capture_graph, nullptr); });
}
CUresult cuGraphDestroy(CUgraph graph) {
  return guard_driver_call([&] {
    delete graph;
    --machine().live_objects;
  });
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return guard_driver_call([&] {
    *executable = new CUgraphExec_st{*graph};
    ++machine().live_objects;
  });
}
CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return guard_driver_call([&] {
    delete executable;
    --machine().live_objects;
  });
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return guard_driver_call([&] {
    ++machine().graph_launches;
    for (const auto& node : executable->graph.nodes) node(stream);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return guard_driver_call([&] {
    *event = new CUevent_st{current_device(), (flags & CU_EVENT_DISABLE_TIMING) == 0};
    ++machine().live_objects;
  });
}

CUresult cuEventDestroy(CUevent event) {
  return guard_driver_call([&] {
    delete event;
    --machine().live_objects;
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return guard_driver_call([&] {
    require(event->device == machine().stream(stream).device,
            "an event is recorded in another context");
    require(machine().stream(stream).capture_graph == nullptr,
            "an event is recorded during stream capture");
    event->clock = machine().stream(stream).clock;
    event->launches = machine().launches;
  });
}

CUresult cuEventQuery(CUevent event) {
  return guard_driver_call([&] { return query_progress(event->clock); });
}
CUresult cuEventSynchronize(CUevent event) {
  return guard_driver_call([&] { machine().wait_for(event->clock); });
}

// Each launch takes a millisecond.
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return guard_driver_call([&] {
    require(start->is_timed && end->is_timed,
            "cuEventElapsedTime needs events with timing enabled");
    *milliseconds = static_cast<float>(end->launches - start->launches);
    return query_progress(start->clock) == CUDA_SUCCESS ? query_progress(end->clock)
                                                        : CUDA_ERROR_NOT_READY;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return run_guarded(cudaErrorUnknown, [&] { *device = current_device(); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? get_major_version(device) : 0;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, std::size_t bytes, cudaStream_t stream) {
  return run_guarded(cudaErrorUnknown, [&] {
    if (skip_in_dry_run("memset", stream)) return;
    enqueue(stream, [=](CUstream on) {
      Work work("memset", on);
      work.access(address, bytes, true);
      std::memset(address, value, bytes);
    });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

const char* rote_cuda_sort_pairs(void* workspace, std::size_t* workspace_bytes, const long* keys,
                                 long* sorted_keys, const long* values, long* sorted_values,
                                 long count, int bits, CUstream_st* stream) {
  return run_guarded<const char*>("the emulator detected a violation", [&] {
    const std::size_t bytes = count * sizeof(long);
    if (workspace == nullptr) {
      *workspace_bytes = 2 * bytes + 1;
      return;
    }
    require(*workspace_bytes > 2 * bytes, "the sort's workspace is too small");
    if (skip_in_dry_run("sort", stream)) return;
    enqueue(stream, [=, scratch_bytes = *workspace_bytes](CUstream on) {
      Work work("sort", on);
      work.access(workspace, scratch_bytes, true);
      for (const long* input : {keys, values}) work.access(input, bytes, false);
      for (const long* output : {sorted_keys, sorted_values}) work.access(output, bytes, true);
      std::vector<long> order(count);
      std::ranges::iota(order, 0);
      std::ranges::stable_sort(
          order, {}, [&](long i) { return static_cast<unsigned long>(keys[i]) << (64 - bits); });
      for (long i = 0; i < count; ++i) {
        sorted_keys[i] = keys[order[i]];
        sorted_values[i] = values[order[i]];
      }
    });
  });
}
