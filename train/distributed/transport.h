// Moving contiguous tensors between ranks. Nothing here checks that the ranks' calls match.
#pragma once

#include "rote/distributed.h"

namespace rote::distributed {

/// Calls are asynchronous. Their tensors must not be used again until `finish`.
class Transport {
 public:
  /// Returns the dtype that `dtype` must be converted to for `all_reduce`.
  virtual Dtype get_reduction_dtype(Dtype dtype) const = 0;
  /// `op` is not Mean.
  virtual void all_reduce(const Tensor& local, const Tensor& result, ReduceOp op) = 0;
  virtual void broadcast(const Tensor& tensor, int root) = 0;
  /// `all` has a row like `local` for each rank.
  virtual void all_gather(const Tensor& local, const Tensor& all) = 0;
  virtual void finish() = 0;

 protected:
  ~Transport() = default;
};

Transport& mpi_transport();
/// The first call is collective: all ranks must make it at the same point.
Transport& nccl_transport(Device device);
Transport& get_transport(Device device);

}  // namespace rote::distributed
