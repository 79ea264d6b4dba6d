// The public collectives. Each first compares its arguments across ranks, so that an invalid one
// throws on all ranks.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "rote/grad_mode.h"
#include "train/distributed/consistency_check.h"
#include "train/distributed/transport.h"

namespace rote::distributed {
namespace {

void require_dense(std::string_view call, const Tensor& tensor) {
  if (!tensor.defined() || tensor.is_sparse())
    fail("{}: needs a dense tensor, not {}", call, describe_tensor(tensor));
}

std::string_view get_reduction_name(ReduceOp op) {
  switch (op) {
    case ReduceOp::Sum: return "sum";
    case ReduceOp::Mean: return "mean";
    case ReduceOp::Min: return "minimum";
    case ReduceOp::Max: return "maximum";
  }
  fail("all_reduce: there is no ReduceOp {}", static_cast<int>(op));
}

Tensor run_all_reduce(const Tensor& tensor, ReduceOp op) {
  Transport& transport = get_transport(tensor.device());
  const Tensor local = tensor.to(transport.get_reduction_dtype(tensor.dtype())).contiguous();
  Tensor result = empty(local.sizes(), local.options());
  transport.all_reduce(local, result, op);
  transport.finish();
  return result;
}

}  // namespace

Transport& get_transport(Device device) {
  if (device.is_cpu()) return mpi_transport();
#ifdef ROTE_HAS_NCCL
  if (device.is_cuda()) return nccl_transport(device);
#endif
  fail("this build of Rote cannot send tensors on {} between ranks{}", device,
       device.is_cuda() ? ", as it was built without NCCL" : "");
}

void all_reduce(const Tensor& tensor, ReduceOp op) {
  check_ranks_match(
      formatted("all_reduce to the {} of {}", get_reduction_name(op), describe_tensor(tensor)));
  require_dense("all_reduce", tensor);
  if (op == ReduceOp::Mean && !tensor.is_floating_point())
    fail("all_reduce: a mean needs floating point, not {}", tensor.spec());
  const NoGradGuard no_grad;
  // Divided first, as the sum may overflow 16 bits.
  const Tensor result = op == ReduceOp::Mean ? run_all_reduce(tensor / world_size(), ReduceOp::Sum)
                                             : run_all_reduce(tensor, op);
  // Neither MPI nor NCCL guarantees that min and max propagate NaN.
  if (tensor.is_floating_point() && (op == ReduceOp::Min || op == ReduceOp::Max))
    result.masked_fill_(run_all_reduce(tensor.isnan(), ReduceOp::Max) != 0, NAN);
  tensor.copy_(result);
}

void broadcast(const Tensor& tensor, int root) {
  check_ranks_match(formatted("broadcast from rank {} of {}", root, describe_tensor(tensor)));
  require_dense("broadcast", tensor);
  if (root < 0 || root >= world_size())
    fail<IndexError>("broadcast: there is no rank {} among {}", root, world_size());
  const NoGradGuard no_grad;
  const Tensor sent =
      rank() == root ? tensor.contiguous() : empty(tensor.sizes(), tensor.options());
  Transport& transport = get_transport(tensor.device());
  transport.broadcast(sent, root);
  transport.finish();
  if (rank() != root) tensor.copy_(sent);
}

std::vector<Tensor> all_gather(const Tensor& tensor) {
  const NoGradGuard no_grad;
  const bool has_rows = tensor.defined() && !tensor.is_sparse() && tensor.dim() > 0;
  const std::vector<double> rows =
      has_rows ? check_ranks_match(
                     "all_gather of rows like those of " + describe_tensor(tensor.slice(0, 0, 0)),
                     static_cast<double>(tensor.size(0)))
               : check_ranks_match("all_gather of " + describe_tensor(tensor), 1);
  require_dense("all_gather", tensor);

  const Tensor local = has_rows ? tensor : tensor.unsqueeze(0);
  std::vector<int64_t> sizes(local.sizes().begin(), local.sizes().end());
  sizes[0] = static_cast<int64_t>(std::ranges::max(rows));
  const Tensor padded = zeros(sizes, local.options());
  padded.slice(0, 0, local.size(0)).copy_(local);
  sizes.insert(sizes.begin(), world_size());
  const Tensor all = empty(sizes, local.options());
  Transport& transport = get_transport(tensor.device());
  transport.all_gather(padded, all);
  transport.finish();

  std::vector<Tensor> results = all.unbind(0);
  for (std::size_t r = 0; r < results.size(); ++r)
    results[r] =
        (has_rows ? results[r].slice(0, 0, static_cast<int64_t>(rows[r])) : results[r][0]).detach();
  return results;
}

void barrier() { check_ranks_match("barrier"); }

}  // namespace rote::distributed
