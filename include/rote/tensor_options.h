#pragma once

#include <optional>

#include "rote/tensor_spec.h"

#pragma GCC visibility push(default)
namespace rote {

/// Options for creating or converting a tensor. An unset option is preserved, or takes its default.
class TensorOptions {
 public:
  TensorOptions() = default;
  TensorOptions(Dtype dtype) : dtype_(dtype) {}
  TensorOptions(Device device) : device_(device) {}
  TensorOptions(DeviceType device) : device_(device) {}
  TensorOptions(MemoryFormat format) : format_(format) {}

  [[nodiscard]] TensorOptions dtype(Dtype value) const {
    return with(&TensorOptions::dtype_, value);
  }
  [[nodiscard]] TensorOptions device(Device value) const {
    return with(&TensorOptions::device_, value);
  }
  [[nodiscard]] TensorOptions device(DeviceType type, int index) const {
    return device({type, index});
  }
  [[nodiscard]] TensorOptions memory_format(MemoryFormat value) const {
    return with(&TensorOptions::format_, value);
  }
  [[nodiscard]] TensorOptions requires_grad(bool value) const {
    return with(&TensorOptions::requires_grad_, value);
  }
  [[nodiscard]] TensorOptions pinned_memory(bool value) const {
    return with(&TensorOptions::pinned_, value);
  }

  Dtype dtype() const { return dtype_or(kFloat32); }
  Device device() const { return device_or(kCPU); }
  bool requires_grad() const { return requires_grad_; }
  bool pinned_memory() const { return pinned_; }
  Dtype dtype_or(Dtype fallback) const { return dtype_.value_or(fallback); }
  Device device_or(Device fallback) const { return device_.value_or(fallback); }
  MemoryFormat memory_format_or(MemoryFormat fallback) const { return format_.value_or(fallback); }

 private:
  template <class Member, class Value>
  TensorOptions with(Member TensorOptions::* member, Value value) const {
    TensorOptions changed = *this;
    changed.*member = value;
    return changed;
  }

  std::optional<Dtype> dtype_;
  std::optional<Device> device_;
  std::optional<MemoryFormat> format_;
  bool requires_grad_ = false;
  bool pinned_ = false;
};

inline TensorOptions dtype(Dtype value) { return value; }
inline TensorOptions device(Device value) { return value; }
inline TensorOptions requires_grad(bool value = true) {
  return TensorOptions().requires_grad(value);
}

}  // namespace rote
#pragma GCC visibility pop
