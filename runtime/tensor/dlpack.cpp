#include "rote/dlpack.h"

#include <dlpack/dlpack.h>

#include "base/fail.h"
#include "rote/creation.h"
#include "runtime/tensor/storage.h"

namespace rote {
namespace {

DLDataType to_dlpack_dtype(Dtype dtype) {
  const DLDataTypeCode code = dtype == kBool             ? kDLBool
                              : dtype == kUInt8          ? kDLUInt
                              : dtype == kBFloat16       ? kDLBfloat
                              : is_floating_point(dtype) ? kDLFloat
                                                         : kDLInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * element_size(dtype)), 1};
}

Dtype from_dlpack_dtype(DLDataType type) {
  for (std::size_t i = 0; i < kDtypeCount; ++i) {
    const DLDataType candidate = to_dlpack_dtype(static_cast<Dtype>(i));
    if (candidate.code == type.code && candidate.bits == type.bits && type.lanes == 1)
      return static_cast<Dtype>(i);
  }
  fail("fromDLPack: unsupported dtype with code={}, bits={} and lanes={}", type.code, type.bits,
       type.lanes);
}

template <class Managed>
Managed* export_tensor(const Tensor& tensor) {
  struct Holder {
    Tensor tensor;
    Managed managed = {};  // NOLINT(bugprone-invalid-enum-default-initialization)
  };
  if (!tensor.is_cpu() && !tensor.is_cuda())
    fail("toDLPack: unsupported device {}", tensor.device());
  void* data = tensor.data_ptr();
  auto* holder = new Holder{tensor.detach()};
  holder->managed.manager_ctx = holder;
  holder->managed.deleter = [](Managed* self) { delete static_cast<Holder*>(self->manager_ctx); };
  holder->managed.dl_tensor = {data,
                               {tensor.is_cpu() ? kDLCPU : kDLCUDA, tensor.device().index()},
                               static_cast<std::int32_t>(tensor.dim()),
                               to_dlpack_dtype(tensor.dtype()),
                               const_cast<int64_t*>(holder->tensor.sizes().data()),
                               const_cast<int64_t*>(holder->tensor.strides().data()),
                               0};
  return &holder->managed;
}

template <class Managed>
Tensor import_tensor(Managed* managed) {
  const DLTensor& source = managed->dl_tensor;
  const DLDeviceType dl_device_type = source.device.device_type;
  if (dl_device_type != kDLCPU && dl_device_type != kDLCUDAHost && dl_device_type != kDLCUDA)
    fail("fromDLPack: unsupported device_type {}", static_cast<int>(dl_device_type));
  if (source.ndim < 0 || source.ndim > kMaxRank)
    fail("fromDLPack: ndim must be between 0 and {}, got {}", kMaxRank, source.ndim);
  const IntArrayRef sizes(source.shape, source.ndim);
  const auto release = [managed](void*) {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  return from_blob(
      static_cast<std::byte*>(source.data) + source.byte_offset, sizes,
      source.strides != nullptr ? Dims(IntArrayRef(source.strides, source.ndim))
                                : dense_strides(sizes),
      release,
      dtype(from_dlpack_dtype(source.dtype))
          .device(dl_device_type == kDLCUDA ? Device(kCUDA, source.device.device_id) : kCPU));
}

}  // namespace

DLManagedTensor* toDLPack(const Tensor& tensor) { return export_tensor<DLManagedTensor>(tensor); }

DLManagedTensorVersioned* toDLPackVersioned(const Tensor& tensor) {
  auto* managed = export_tensor<DLManagedTensorVersioned>(tensor);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = tensor.get().storage->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return managed;
}

Tensor fromDLPack(DLManagedTensor* managed) {
  if (managed == nullptr) fail("fromDLPack: the pointer is null");
  return import_tensor(managed);
}

Tensor fromDLPack(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) fail("fromDLPack: the pointer is null");
  if (const auto major = managed->version.major; major != DLPACK_MAJOR_VERSION) {
    // DLPack requires the consumer to call the deleter, the only other field that it may access.
    if (managed->deleter != nullptr) managed->deleter(managed);
    fail("fromDLPack: expected DLPack major version {}, got {}", DLPACK_MAJOR_VERSION, major);
  }
  Tensor tensor = import_tensor(managed);
  tensor.get().storage->read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return tensor;
}

}  // namespace rote
