#pragma once

#include <functional>
#include <string>

#include "rote/extend/attributes.h"
#include "rote/tensor.h"

#pragma GCC visibility push(default)
namespace rote {

enum class WriteRequest : std::uint8_t {
  Skip,     ///< The output is not needed.
  Write,    ///< Overwrite the output.
  InPlace,  ///< Overwrite the output, which aliases its InPlacePair input. Set by the runtime.
  Add,      ///< Accumulate into the output.
};

/// The destination of one result of a call. An undefined tensor is replaced by a new allocation.
struct Output {
  Output(Tensor& target, WriteRequest write_request = WriteRequest::Write)
      : tensor(&target), request(write_request) {}

  Tensor* tensor;
  WriteRequest request;
};

/// The operands of one kernel launch, in the form that the kernel requested through KernelSetup.
class KernelArgs {
 public:
  KernelArgs(ArrayRef<Operand> inputs, ArrayRef<Output> outputs, AttrsRef attrs, void* workspace)
      : inputs_(inputs), outputs_(outputs), attrs_(attrs), workspace_(workspace) {}

  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return outputs_.size(); }
  const Tensor& input(std::size_t i) const { return *inputs_[i]; }
  const Tensor& output(std::size_t o = 0) const { return *outputs_[o].tensor; }
  WriteRequest request(std::size_t o = 0) const { return outputs_[o].request; }
  bool adds(std::size_t o = 0) const { return request(o) == WriteRequest::Add; }

  /// Null for an absent input.
  template <class T>
  const T* in(std::size_t i) const {
    return mutated<T>(i);
  }
  /// For an input that is declared `mutated`.
  template <class T>
  T* mutated(std::size_t i) const {
    return i < inputs_.size() ? first_element<T>(input(i)) : nullptr;
  }
  /// Null for a skipped output.
  template <class T>
  T* out(std::size_t o = 0) const {
    return request(o) == WriteRequest::Skip ? nullptr : first_element<T>(output(o));
  }
  template <class T>
  T* workspace() const {
    return static_cast<T*>(workspace_);
  }
  template <class Struct>
  const Struct& attrs() const {
    return attrs_.as<Struct>();
  }

 private:
  template <class T>
  static T* first_element(const Tensor& tensor) {
    return tensor.defined() ? reinterpret_cast<T*>(tensor.impl()->get_data()) : nullptr;
  }

  ArrayRef<Operand> inputs_;
  ArrayRef<Output> outputs_;
  AttrsRef attrs_;
  void* workspace_;
};

namespace detail {
struct PlanBuilder;
}

/// The interface through which a kernel inspects a call and states its requirements during
/// planning. By default each operand is passed contiguous, on the kernel's device, in the operand's
/// own dtype. The runtime copies any operand that does not meet the requirements.
class KernelSetup {
 public:
  explicit KernelSetup(detail::PlanBuilder& builder) : builder_(builder) {}

  /// The maximum alignment that a plan can assume. Newly allocated tensors have it.
  static constexpr std::size_t kFullAlignment = 16;

  Device device() const;
  std::size_t input_count() const;
  std::size_t output_count() const;
  bool has_input(std::size_t i) const { return i < input_count() && input(i).defined(); }
  /// The operands as the caller passed them.
  const TensorSpec& input(std::size_t i) const;
  const TensorSpec& output(std::size_t o = 0) const;
  /// The write request that the kernel will receive, given its requirements so far.
  WriteRequest request(std::size_t o = 0) const;
  /// The operands as the kernel will receive them, given its requirements so far.
  TensorSpec input_as_read(std::size_t i) const;
  TensorSpec output_as_written(std::size_t o = 0) const;
  /// The guaranteed alignment, a power of two, of the operand that the kernel will receive. Depends
  /// on the address only on CUDA; on other devices it is the element size.
  std::size_t input_alignment(std::size_t i) const;
  std::size_t output_alignment(std::size_t o = 0) const;
  /// The indices of the inputs that the op mutates.
  ArrayRef<std::uint32_t> mutated_inputs() const;
  template <class Struct>
  const Struct& attrs() const {
    return erased_attrs().as<Struct>();
  }

  void read_as(std::size_t i, const TensorSpec& spec);
  void write_as(std::size_t o, const TensorSpec& spec);
  /// Declares that the kernel accepts arbitrary strides in every operand, and CPU scalars.
  void take_as_given();
  /// Makes the runtime copy each CUDA operand that is not aligned to kFullAlignment.
  void require_alignment();
  /// Reserves `bytes` of uninitialized device memory for each launch.
  void reserve_workspace(std::size_t bytes);
  /// Charges `bytes` of memory owned by the launch to the plan cache's budget.
  void count_held_bytes(std::size_t bytes);

 private:
  AttrsRef erased_attrs() const;

  detail::PlanBuilder& builder_;
};

using Launch = std::function<void(const KernelArgs&)>;

inline constexpr int kDefaultPriority = 10;

struct Kernel {
  std::string name = "custom";
  DeviceType device = kCPU;
  DtypeSet dtypes = {kFloat32};  ///< Of the first input, or without inputs of the first output.
  /// Runs once per plan. Returning an empty Launch declines the call, and the next kernel is tried.
  std::function<Launch(KernelSetup&)> prepare = {};
  /// Instead of `prepare`, for a kernel that needs no set-up.
  Launch run = {};
  bool handles_skip = false;        ///< If false, skipped outputs are written to scratch memory.
  bool handles_add = false;         ///< If false, the runtime accumulates from scratch memory.
  bool handles_in_place = true;     ///< If false, no output aliases an input, even an InPlacePair.
  int priority = kDefaultPriority;  ///< Rote's own kernels are below the default.
  bool is_builtin = false;  ///< Internal. Only Rote's own kernels are deferred by `capture`.

  Launch launch_for(KernelSetup& setup) const {
    return prepare ? prepare(setup) : Launch(std::cref(run));
  }
};

}  // namespace rote
#pragma GCC visibility pop
