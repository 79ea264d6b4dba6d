// Sharing memory with other libraries. The structs are those of <dlpack/dlpack.h>.
#pragma once

#include "rote/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

#pragma GCC visibility push(default)
namespace rote {

/// The consumer must call `deleter`. On a GPU, synchronize with the tensor's stream before use.
DLManagedTensor* toDLPack(const Tensor& tensor);
DLManagedTensorVersioned* toDLPackVersioned(const Tensor& tensor);

/// Takes ownership of `managed`. If it throws, it does so only for another major version.
Tensor fromDLPack(DLManagedTensor* managed);
Tensor fromDLPack(DLManagedTensorVersioned* managed);

}  // namespace rote
#pragma GCC visibility pop
