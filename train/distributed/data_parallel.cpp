#include "base/fail.h"
#include "train/distributed/consistency_check.h"
#include "train/distributed/replica.h"

namespace rote::distributed {
namespace {

// Returns one line per tensor. Buckets hold gradients in their parameters' layouts, so strides must
// match too.
std::string describe_tensors(std::string_view label, const NamedTensors& tensors) {
  std::string lines;
  for (const auto& [name, tensor] : tensors) {
    lines += formatted("{} '{}', {}", label, name, describe_tensor(tensor));
    if (!tensor.is_sparse() && !tensor.is_contiguous())
      lines += formatted(" with strides {}", tensor.strides());
    lines += '\n';
  }
  return lines;
}

}  // namespace

DataParallel::DataParallel(const nn::Module& module, const DataParallelOptions& options) {
  const NamedTensors parameters = module.named_parameters();
  check_ranks_match(
      describe_tensors("parameter", parameters) +
          describe_tensors("buffer", module.named_buffers()) +
          formatted("buckets of {} bytes after the last tensor", options.bucket_bytes),
      0, "DataParallel: the ranks' models differ");
  if (options.bucket_bytes < 1)
    fail("DataParallel: bucket_bytes is {}, but must be positive", options.bucket_bytes);
  for (const auto& [name, tensor] : module.state_dict()) {
    if (tensor.is_sparse())
      fail("DataParallel: '{}' is sparse, but only gradients may be sparse", name);
  }
  for (const auto& [name, parameter] : parameters) broadcast(parameter);
  replica_ = detail::Replica::create(module, options.bucket_bytes);
  broadcast_buffers();
}

void DataParallel::broadcast_buffers() const {
  for (const Tensor& buffer : replica_->get_module().buffers()) broadcast(buffer);
}

double DataParallel::backward(const Tensor& loss, double weight) const {
  return replica_->run_averaged_pass([&] { loss.backward(); }, weight);
}

NoSyncGuard::NoSyncGuard(const DataParallel& parallel) : replica_(parallel.replica_) {
  replica_->suspend_averaging();
}

NoSyncGuard::~NoSyncGuard() { replica_->resume_averaging(); }

}  // namespace rote::distributed
