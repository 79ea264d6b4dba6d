// The transport for tensors on the CPU.
#include "train/distributed/process_group.h"
#include "train/distributed/transport.h"

namespace rote::distributed {
namespace {

// MPI counts are `int`, and MPI allocates scratch memory of the message size.
constexpr std::size_t kMessageBytes = std::size_t{64} << 20;

// Splits the first tensor into messages, and calls `begin(offset, bytes, communicator, request)`
// for each.
template <class Begin>
void start_messages(TensorList tensors, const Begin& begin) {
  const std::size_t total = tensors[0].nbytes();
  for (std::size_t offset = 0; offset < total; offset += kMessageBytes) {
    const auto bytes = static_cast<int>(std::min(kMessageBytes, total - offset));
    ProcessGroup::get().start(tensors, [&](MPI_Comm communicator, MPI_Request* request) {
      return begin(offset, bytes, communicator, request);
    });
  }
}

std::byte* get_bytes(const Tensor& tensor) {
  return static_cast<std::byte*>(tensor.transient_data_ptr());
}

MPI_Datatype to_mpi_dtype(Dtype dtype) {
  switch (dtype) {
    case kInt32: return MPI_INT32_T;
    case kInt64: return MPI_INT64_T;
    case kFloat32: return MPI_FLOAT;
    case kFloat64: return MPI_DOUBLE;
    default: return MPI_DATATYPE_NULL;
  }
}

class Mpi final : public Transport {
 public:
  Dtype get_reduction_dtype(Dtype dtype) const override {
    return promote_types(dtype, is_floating_point(dtype) ? kFloat32 : kInt32);
  }

  void all_reduce(const Tensor& local, const Tensor& result, ReduceOp op) override {
    if (op == ReduceOp::Sum && world_size() == 2) return exchange_and_add(local, result);
    MPI_Op combine = op == ReduceOp::Min ? MPI_MIN : op == ReduceOp::Max ? MPI_MAX : MPI_SUM;
    start_messages({local, result}, [&](std::size_t offset, int bytes, MPI_Comm communicator,
                                        MPI_Request* request) {
      return MPI_Iallreduce(get_bytes(local) + offset, get_bytes(result) + offset,
                            bytes / static_cast<int>(local.element_size()),
                            to_mpi_dtype(local.dtype()), combine, communicator, request);
    });
  }

  void broadcast(const Tensor& tensor, int root) override {
    start_messages(tensor, [&](std::size_t offset, int bytes, MPI_Comm communicator,
                               MPI_Request* request) {
      return MPI_Ibcast(get_bytes(tensor) + offset, bytes, MPI_BYTE, root, communicator, request);
    });
  }

  void all_gather(const Tensor& local, const Tensor& all) override {
    start_messages({local, all}, [&](std::size_t offset, int bytes, MPI_Comm communicator,
                                     MPI_Request* request) {
      MPI_Datatype message = MPI_DATATYPE_NULL;
      MPI_Datatype strided_message = MPI_DATATYPE_NULL;
      MPI_Type_contiguous(bytes, MPI_BYTE, &message);
      MPI_Type_create_resized(message, 0, static_cast<MPI_Aint>(local.nbytes()), &strided_message);
      MPI_Type_commit(&strided_message);
      const int status =
          MPI_Iallgather(get_bytes(local) + offset, bytes, MPI_BYTE, get_bytes(all) + offset, 1,
                         strided_message, communicator, request);
      MPI_Type_free(&strided_message);
      MPI_Type_free(&message);
      return status;
    });
  }

  void finish() override {
    const auto additions = std::exchange(additions_, {});
    ProcessGroup::get().finish();
    for (const auto& [result, local] : additions) result.add_(local);
  }

 private:
  // Open MPI would have one of the two ranks wait while the other receives, adds and sends back.
  void exchange_and_add(const Tensor& local, const Tensor& result) {
    const int peer = 1 - rank();
    start_messages(local, [&](std::size_t offset, int bytes, MPI_Comm communicator,
                              MPI_Request* request) {
      return MPI_Isend(get_bytes(local) + offset, bytes, MPI_BYTE, peer, 0, communicator, request);
    });
    start_messages(result, [&](std::size_t offset, int bytes, MPI_Comm communicator,
                               MPI_Request* request) {
      return MPI_Irecv(get_bytes(result) + offset, bytes, MPI_BYTE, peer, 0, communicator, request);
    });
    additions_.emplace_back(result, local);
  }

  std::vector<std::pair<Tensor, Tensor>> additions_;
};

}  // namespace

Transport& mpi_transport() {
  static auto* const mpi = new Mpi;  // The exit handler uses it.
  return *mpi;
}

}  // namespace rote::distributed
