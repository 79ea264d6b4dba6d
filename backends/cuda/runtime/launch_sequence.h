// Builds a kernel from a sequence of launches over its operands and workspace temporaries.
#pragma once

#include <vector>

#include "backends/cuda/runtime/kernels.h"

namespace rote::cuda {

/// A plan-time reference to a buffer, whose address is resolved at launch.
struct BufferRef {
  enum class Kind : std::uint8_t { Input, Output, Temporary, HostScalar };

  Kind kind = Kind::Input;
  std::size_t index = 0;  ///< For a temporary, its offset in the workspace.
  TensorSpec spec = {};
  std::size_t alignment = KernelSetup::kFullAlignment;
  std::function<double(const KernelArgs&)> value = {};  ///< Only for a host scalar.

  static BufferRef scalar(std::function<double(const KernelArgs&)> value) {
    return {
        .kind = Kind::HostScalar, .spec = TensorSpec::number(kFloat64), .value = std::move(value)};
  }
  static BufferRef scalar(double value) {
    return scalar([=](const KernelArgs&) { return value; });
  }

  bool defined() const { return spec.defined(); }
  /// Whether the value is on the host, and is passed as a kernel parameter.
  bool is_host_scalar() const { return spec.device().is_cpu(); }
  BufferRef or_scalar(double fallback) const { return defined() ? *this : scalar(fallback); }
  BufferRef viewed(IntArrayRef sizes, IntArrayRef strides) const;
  /// Reshapes a contiguous buffer. A host scalar is returned unchanged.
  BufferRef viewed(IntArrayRef sizes) const { return viewed(sizes, dense_strides(sizes)); }

  /// Returns the buffer's address, or null for an absent operand.
  template <class T = void>
  T* at(const KernelArgs& args) const {
    if (kind == Kind::Temporary) return reinterpret_cast<T*>(args.workspace<std::byte>() + index);
    return kind == Kind::Output ? args.out<T>(index) : args.mutated<T>(index);
  }
};

/// A struct with a `value` function, as in ops/elementwise/formulas.h, and the header in device/
/// that declares it.
struct Formula {
  std::string name;
  std::string_view header = "values.h";
  int outputs = 1;  ///< Outputs after the first precede the inputs in the operand list.
};
inline const Formula kIdentity = {"identity_formula"};

class LaunchSequence {
 public:
  explicit LaunchSequence(KernelSetup& setup) : setup_(setup) {}

  KernelSetup& setup() const { return setup_; }
  Device device() const { return setup_.device(); }

  /// The operand in the dtype and layout that the kernel has requested so far.
  BufferRef input(std::size_t i) const;
  BufferRef output(std::size_t o = 0) const;
  /// Requests an operand with the dtype, sizes and strides of `form`.
  BufferRef input(std::size_t i, const TensorSpec& form);
  BufferRef output(std::size_t o, const TensorSpec& form);
  BufferRef temporary(Dtype dtype, IntArrayRef sizes);
  bool needs_output(std::size_t o) const { return setup_.request(o) != WriteRequest::Skip; }

  void add(Launch step) { steps_.push_back(std::move(step)); }
  Launch finish();

 private:
  KernelSetup& setup_;
  std::size_t workspace_bytes_ = 0;
  std::vector<Launch> steps_;
};

}  // namespace rote::cuda
