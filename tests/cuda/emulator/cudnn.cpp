// cuDNN's backend API. The real library validates each tensor and operation, which needs no GPU;
// the engines are mocks.
#include <dlfcn.h>

#include "cudnn_graph.h"
#include "device_elements.h"

using namespace cuda_emulator;

struct cudnnContext {
  int device;
  cudaStream_t stream = nullptr;
};

namespace {

#define REAL(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libcudnn.so.9", RTLD_NOW), #function))

constexpr std::int64_t kWorkspaceBytes = 3000;

// In the order that the heuristics return them.
enum Engine : std::int64_t { kReducedPrecision, kTensorCores, kAtomics, kPlain, kEngineCount };
constexpr const char* kEngineNames[] = {"reduced precision", "tensor cores", "atomics", "plain"};
constexpr cudnnBackendNumericalNote_t kNotes[] = {
    CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_TENSOR_CORE,
    CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP};

template <class Body>
cudnnStatus_t guard_cudnn_call(const Body& body) {
  return run_guarded(CUDNN_STATUS_BAD_PARAM, body);
}

Descriptor& get_descriptor(cudnnBackendDescriptor_t handle) {
  return *static_cast<Descriptor*>(handle);
}

bool needs_gpu(cudnnBackendDescriptorType_t type) {
  constexpr cudnnBackendDescriptorType_t kTypes[] = {
      CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
      CUDNN_BACKEND_ENGINE_DESCRIPTOR,         CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
      CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
      CUDNN_BACKEND_KNOB_INFO_DESCRIPTOR,      CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR};
  return std::ranges::contains(kTypes, type);
}

void require_accepted(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char reason[1000] = "";
  REAL(cudnnGetLastErrorString)(reason, sizeof reason);
  throw Violation{std::string("cuDNN rejects a descriptor: ") + reason};
}

std::size_t get_attribute_bytes(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ||
                 type == CUDNN_TYPE_HANDLE
             ? 8
             : 4;
}

template <class T>
std::vector<std::byte> as_bytes(T value) {
  return {reinterpret_cast<std::byte*>(&value), reinterpret_cast<std::byte*>(&value + 1)};
}

void propose_engines(Descriptor& heuristics) {
  ++machine().heuristic_queries;
  std::vector<Descriptor>& configs = heuristics.children[CUDNN_ATTR_ENGINEHEUR_RESULTS];
  for (std::int64_t index = 0; index < kEngineCount && !machine().vendors_decline; ++index) {
    const Descriptor engine = {CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                               {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, as_bytes(index)},
                                {CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, as_bytes(kNotes[index])}},
                               {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH,
                                 {heuristics.get_child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)}}}};
    configs.push_back({CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                       {{CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, as_bytes(kWorkspaceBytes)},
                        {CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, as_bytes(0)}},
                       {{CUDNN_ATTR_ENGINECFG_ENGINE, {engine}}}});
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return guard_cudnn_call([&] {
    *handle = new cudnnContext{current_device()};
    ++machine().live_objects;
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return guard_cudnn_call([&] {
    delete handle;
    --machine().live_objects;
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return *stream = handle->stream, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* handle) {
  return guard_cudnn_call([&] {
    cudnnBackendDescriptor_t real_handle = nullptr;
    if (!needs_gpu(type)) require_accepted(REAL(cudnnBackendCreateDescriptor)(type, &real_handle));
    *handle = new Descriptor{
        .type = type,
        .real_handle = real_handle != nullptr
                           ? std::shared_ptr<void>(real_handle, REAL(cudnnBackendDestroyDescriptor))
                           : nullptr};
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  return guard_cudnn_call([&] { delete &get_descriptor(handle); });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count,
                                       const void* elements) {
  return guard_cudnn_call([&] {
    Descriptor& descriptor = get_descriptor(handle);
    std::vector<void*> real_handles;
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      for (std::int64_t i = 0; i < count; ++i)
        real_handles.push_back(
            descriptor.children[name]
                .emplace_back(get_descriptor(static_cast<void* const*>(elements)[i]))
                .real_handle.get());
    } else {
      descriptor.values[name].assign(
          static_cast<const std::byte*>(elements),
          static_cast<const std::byte*>(elements) + count * get_attribute_bytes(type));
    }
    if (descriptor.real_handle)
      require_accepted(
          REAL(cudnnBackendSetAttribute)(descriptor.real_handle.get(), name, type, count,
                                         real_handles.empty() ? elements : real_handles.data()));
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  return guard_cudnn_call([&] {
    Descriptor& descriptor = get_descriptor(handle);
    if (descriptor.real_handle)
      require_accepted(REAL(cudnnBackendFinalize)(descriptor.real_handle.get()));
    if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) propose_engines(descriptor);
    if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      descriptor.values[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] = as_bytes(kWorkspaceBytes);
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t capacity,
                                       std::int64_t* count, void* elements) {
  return guard_cudnn_call([&] {
    Descriptor& descriptor = get_descriptor(handle);
    const bool is_descriptor_list = type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    const auto available_count = static_cast<std::int64_t>(
        is_descriptor_list ? descriptor.children[name].size()
                           : descriptor.values[name].size() / get_attribute_bytes(type));
    const std::int64_t copied_count = elements != nullptr ? std::min(capacity, available_count) : 0;
    if (count != nullptr)
      *count = elements != nullptr && capacity > 0 ? copied_count : available_count;
    if (!is_descriptor_list && copied_count > 0)
      std::memcpy(elements, descriptor.values[name].data(),
                  copied_count * get_attribute_bytes(type));
    for (std::int64_t i = 0; is_descriptor_list && i < copied_count; ++i)
      get_descriptor(static_cast<void**>(elements)[i]) = descriptor.children[name][i];
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  return guard_cudnn_call([&] {
    require(handle->device == current_device(), "a cuDNN handle is used on another device");
    const Descriptor& engine = get_descriptor(plan)
                                   .get_child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                                   .get_child(CUDNN_ATTR_ENGINECFG_ENGINE);
    const std::int64_t index = engine.value(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    const Descriptor& pack = get_descriptor(variant_pack);
    void* workspace = pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    require(is_aligned(workspace, 16), "cuDNN's workspace is not aligned");
    if (take_vendor_failure()) return CUDNN_STATUS_NOT_SUPPORTED;
    const std::string name = std::string("cuDNN with ") + kEngineNames[index];
    if (skip_in_dry_run(name, handle->stream)) return CUDNN_STATUS_SUCCESS;
    std::map<std::int64_t, void*> addresses;
    // Host scalars are copied at call time.
    const auto host_scalars = std::make_shared<std::map<std::int64_t, float>>();
    const std::vector<void*> pointers = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (const std::int64_t id : pack.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)) {
      void* address = pointers.at(addresses.size());
      if (address != nullptr && machine().find_allocation(address) == nullptr)
        address = &((*host_scalars)[id] = *static_cast<const float*>(address));
      addresses.emplace(id, address);
    }
    enqueue(handle->stream,
            [=, keep_alive = host_scalars,
             graph = engine.get_child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH)](CUstream on) {
              Work work(name, on);
              work.access(workspace, kWorkspaceBytes, true);
              run_graph(work, graph, addresses, index == kTensorCores);
            });
    return CUDNN_STATUS_SUCCESS;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
