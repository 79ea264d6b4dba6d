// An NCCL emulator on top of the CUDA emulator. It transfers data synchronously through MPI, and
// has the CUDA emulator check each access for races with other streams.
#include <mpi.h>
#include <nccl.h>

#include <cstdio>
#include <cstring>

#include "tests/cuda/emulator/machine.h"

using namespace cuda_emulator;

struct ncclComm {
  int device;
  int size;
  MPI_Comm ranks;
};

namespace {

constexpr char kId[] = "made by ncclGetUniqueId";

MPI_Datatype to_mpi_type(ncclDataType_t type) {
  switch (type) {
    case ncclUint8: return MPI_UINT8_T;
    case ncclInt32: return MPI_INT32_T;
    case ncclInt64: return MPI_INT64_T;
    case ncclFloat32: return MPI_FLOAT;
    case ncclFloat64: return MPI_DOUBLE;
    default: throw Violation{"the NCCL emulator does not support this data type"};
  }
}

// `exchange` works on copies, since MPI must not access the emulator's protected device memory.
template <class Exchange>
ncclResult_t run_collective(const char* name, const void* from, void* to, std::size_t count,
                            int copies_received, ncclDataType_t type, ncclComm_t comm,
                            cudaStream_t stream, const Exchange& exchange) {
  return run_guarded(ncclInvalidUsage, [&] {
    require(machine().stream(stream).device == comm->device, "NCCL gets another device's stream");
    int element_bytes = 0;
    MPI_Type_size(to_mpi_type(type), &element_bytes);
    std::vector<std::byte> sent(count * element_bytes);
    std::vector<std::byte> received(sent.size() * copies_received);
    Work work(name, stream);
    work.access(from, sent.size(), false);
    work.access(to, received.size(), true);
    std::memcpy(sent.data(), from, sent.size());
    exchange(sent, received, static_cast<int>(count), to_mpi_type(type));
    std::memcpy(to, received.data(), received.size());
  });
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "the emulator detected a violation";
}

const char* ncclGetLastError(ncclComm_t) {
  return machine().violations.empty() ? "" : machine().violations.back().c_str();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* asyncError) {
  *asyncError = machine().has_nccl_error ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t) {
  std::fputs("ncclCommAbort was called\n", stderr);
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  std::memcpy(uniqueId->internal, kId, sizeof kId);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return run_guarded(ncclInvalidUsage, [&] {
    require(std::memcmp(commId.internal, kId, sizeof kId) == 0,
            "commId was not created by ncclGetUniqueId");
    *comm = new ncclComm{current_device(), nranks, MPI_COMM_NULL};
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &(*comm)->ranks);
  });
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  MPI_Op combine = op == ncclMin ? MPI_MIN : op == ncclMax ? MPI_MAX : MPI_SUM;
  return run_collective("ncclAllReduce", sendbuff, recvbuff, count, 1, datatype, comm, stream,
                        [&](auto& sent, auto& received, int length, MPI_Datatype type) {
                          MPI_Allreduce(sent.data(), received.data(), length, type, combine,
                                        comm->ranks);
                        });
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return run_collective("ncclBroadcast", sendbuff, recvbuff, count, 1, datatype, comm, stream,
                        [&](auto& sent, auto& received, int length, MPI_Datatype type) {
                          received = sent;
                          MPI_Bcast(received.data(), length, type, root, comm->ranks);
                        });
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  return run_collective("ncclAllGather", sendbuff, recvbuff, sendcount, comm->size, datatype, comm,
                        stream, [&](auto& sent, auto& received, int length, MPI_Datatype type) {
                          MPI_Allgather(sent.data(), length, type, received.data(), length, type,
                                        comm->ranks);
                        });
}
