// The transport for tensors on a GPU.
#include "base/fail.h"
#include "rote/cuda.h"
#include "train/distributed/consistency_check.h"
#include "train/distributed/cuda/watchdog.h"
#include "train/distributed/transport.h"

namespace rote::distributed {
namespace {

std::optional<ncclDataType_t> to_nccl_dtype(Dtype dtype) {
  switch (dtype) {
    case kInt32: return ncclInt32;
    case kInt64: return ncclInt64;
    case kFloat16: return ncclFloat16;
    case kBFloat16: return ncclBfloat16;
    case kFloat32: return ncclFloat32;
    case kFloat64: return ncclFloat64;
    default: return std::nullopt;
  }
}

// All work goes to one side stream, which Rote orders with the ops on the same tensors.
class Nccl final : public Transport {
 public:
  explicit Nccl(Device device) : stream_(device) {
    ncclUniqueId id = {};
    propagate_failure("starting NCCL", [&] {
      nccl_.emplace();
      if (rank() == 0) check(nccl_->ncclGetUniqueId(&id));
    });
    mpi_transport().broadcast(from_blob(&id, sizeof id, kUInt8), 0);
    mpi_transport().finish();
    // NCCL uses the current device, which inside `submit` is the stream's.
    propagate_failure("starting NCCL", [&] {
      stream_.submit({}, [&](cudaStream_t) {
        check(nccl_->ncclCommInitRank(&communicator_, world_size(), id, rank()));
        watchdog_ = &Watchdog::start(*nccl_, communicator_);
      });
    });
  }

  Device device() const { return stream_.device(); }

  Dtype get_reduction_dtype(Dtype dtype) const override {
    return to_nccl_dtype(dtype) ? dtype : kInt32;
  }

  void all_reduce(const Tensor& local, const Tensor& result, ReduceOp op) override {
    if (local.numel() == 0) return;
    const ncclRedOp_t combine = op == ReduceOp::Min   ? ncclMin
                                : op == ReduceOp::Max ? ncclMax
                                                      : ncclSum;
    submit({local, result}, [&](cudaStream_t stream) {
      return nccl_->ncclAllReduce(local.transient_data_ptr(), result.transient_data_ptr(),
                                  local.numel(), to_nccl_dtype(local.dtype()).value(), combine,
                                  communicator_, stream);
    });
  }

  void broadcast(const Tensor& tensor, int root) override {
    if (tensor.numel() == 0) return;
    submit(tensor, [&](cudaStream_t stream) {
      return nccl_->ncclBroadcast(tensor.transient_data_ptr(), tensor.transient_data_ptr(),
                                  tensor.nbytes(), ncclUint8, root, communicator_, stream);
    });
  }

  void all_gather(const Tensor& local, const Tensor& all) override {
    if (local.numel() == 0) return;
    submit({local, all}, [&](cudaStream_t stream) {
      return nccl_->ncclAllGather(local.transient_data_ptr(), all.transient_data_ptr(),
                                  local.nbytes(), ncclUint8, communicator_, stream);
    });
  }

  void finish() override {}

 private:
  void check(ncclResult_t result) const {
    if (result != ncclSuccess) throw Error(nccl_->describe_error(result, communicator_));
  }

  void submit(TensorList tensors, const std::function<ncclResult_t(cudaStream_t)>& enqueue) const {
    stream_.submit(tensors, [&](cudaStream_t stream) {
      check(enqueue(stream));
      watchdog_->watch_collective(stream);
    });
  }

  cuda::Stream stream_;
  std::optional<Libraries> nccl_;
  Watchdog* watchdog_ = nullptr;
  ncclComm_t communicator_ = nullptr;  // Never destroyed: CUDA must not be called at exit.
};

}  // namespace

Transport& nccl_transport(Device device) {
  static Nccl nccl(device);
  if (device != nccl.device())
    fail("a rank uses one GPU: this rank was initialized with {}, and now has a tensor on {}",
         nccl.device(), device);
  return nccl;
}

}  // namespace rote::distributed
