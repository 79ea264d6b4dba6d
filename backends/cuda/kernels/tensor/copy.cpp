// Copies within, to and from a GPU. Only dense buffers are transferred; the GPU converts and
// broadcasts.
#include <algorithm>
#include <cstring>

#include "backends/cuda/kernels/tensor/copy.h"

#include "backends/cuda/codegen/loops.h"
#include "backends/cuda/runtime/device_assert.h"
#include "backends/cuda/runtime/pool.h"

namespace rote::cuda {
namespace {

// Up to this size, staging through pinned memory is cheap and avoids a stream synchronization.
constexpr std::size_t kMaxStagedBytes = std::size_t{1} << 20;
// The GPU reads one chunk while the host fills the next, and finished chunks are reused.
constexpr std::size_t kStagingChunkBytes = std::size_t{4} << 20;

void synchronize_and_check(StreamState& stream_state) {
  stream_state.synchronize();
  check_device_asserts(stream_state.device());
}

void enqueue_upload(StreamState& stream_state, void* target, const void* source,
                    std::size_t bytes) {
  StreamAccessGuard access_guard(stream_state);
  access_guard.add_access(kCPU, source, false);
  check(cuMemcpyHtoDAsync(device_pointer(target), source, bytes, stream_state.handle()),
        "copying to a GPU");
}

void upload(const KernelArgs& args) {
  StreamState& stream_state = StreamState::current(args.output().device());

  const void* source = args.in<void>(0);
  const std::size_t bytes = args.output().nbytes();
  const bool non_blocking = args.attrs<CopyAttrs>().non_blocking;
  if (Pool::of(kCPU).contains(source) || (bytes > kMaxStagedBytes && !non_blocking)) {
    enqueue_upload(stream_state, args.out<void>(), source, bytes);
    if (!non_blocking) synchronize_and_check(stream_state);
    return;
  }
  upload_staged(stream_state, args.out<void>(), source, bytes);
}

void download(const KernelArgs& args) {
  StreamState& stream_state = StreamState::current(args.input(0).device());
  void* target = args.out<void>();
  {
    StreamAccessGuard access_guard(stream_state);
    access_guard.add_access(kCPU, target, true);
    check(cuMemcpyDtoHAsync(target, device_pointer(args.in<void>(0)), args.output().nbytes(),
                            stream_state.handle()),
          "copying from a GPU");
  }
  if (!args.attrs<CopyAttrs>().non_blocking || !Pool::of(kCPU).contains(target))
    synchronize_and_check(stream_state);
}

void copy_from_peer(const KernelArgs& args) {
  const Device target = args.output().device();
  check(cuMemcpyPeerAsync(device_pointer(args.out<void>()), get_context(target),
                          device_pointer(args.in<void>(0)), get_context(args.input(0).device()),
                          args.output().nbytes(), StreamState::current(target).handle()),
        "copying between GPUs");
}

Launch prepare_on_one_gpu(KernelSetup& setup) {
  LaunchSequence steps(setup);
  BufferRef source = steps.input(0);
  BufferRef target = steps.output();
  // A copy without conversion needs only one kernel per element size.
  if (source.spec.dtype() == target.spec.dtype() && !source.is_host_scalar()) {
    const std::size_t bytes = element_size(source.spec.dtype());
    const Dtype raw_dtype = bytes == 1   ? kUInt8
                            : bytes == 2 ? kInt16
                            : bytes == 4 ? kInt32
                                         : kInt64;
    for (TensorSpec* spec : {&source.spec, &target.spec})
      *spec = {raw_dtype, spec->device(), spec->sizes(), spec->strides()};
  }
  add_map(steps, kIdentity, source.spec.dtype(), target, source);
  return [launch = steps.finish()](const KernelArgs& args) {
    if (args.request() != WriteRequest::InPlace) launch(args);
  };
}

Launch prepare_copy(KernelSetup& setup) {
  setup.take_as_given();
  const TensorSpec& source = setup.input(0);
  const TensorSpec& target = setup.output();
  const bool from_host = source.device().is_cpu();
  const bool to_host = target.device().is_cpu();
  if (source.device() == target.device() || (from_host && source.rank() == 0))
    return prepare_on_one_gpu(setup);
  if (!(from_host || source.device().is_cuda()) || !(to_host || target.device().is_cuda()))
    return {};

  const TensorSpec& transferred = to_host ? target : source;
  setup.read_as(0, transferred.densified(transferred.dtype(), source.device()));
  setup.write_as(0, transferred.densified(transferred.dtype(), target.device()));
  if (from_host) return upload;
  if (to_host) return download;
  // Without peer access this call fails, and the driver copies through the host.
  cuCtxEnablePeerAccess(get_context(source.device()), 0);
  return copy_from_peer;
}

[[maybe_unused]] const bool kAttached = (attach("copy", "copy", kAllDtypes, prepare_copy), true);

}  // namespace

void upload_staged(StreamState& stream_state, void* target, const void* source, std::size_t bytes) {
  ++staged_upload_count;
  Pool& pinned = Pool::of(kCPU);
  const auto release = [&](void* block) { pinned.deallocate(block); };
  for (std::size_t offset = 0; offset < bytes; offset += kStagingChunkBytes) {
    const std::size_t chunk_bytes = std::min(kStagingChunkBytes, bytes - offset);
    const std::unique_ptr<void, decltype(release)> buffer(pinned.allocate(chunk_bytes, nullptr),
                                                          release);
    std::memcpy(buffer.get(), static_cast<const std::byte*>(source) + offset, chunk_bytes);
    enqueue_upload(stream_state, static_cast<std::byte*>(target) + offset, buffer.get(),
                   chunk_bytes);
  }
}

}  // namespace rote::cuda
