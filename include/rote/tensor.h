#pragma once

#include <functional>
#include <iosfwd>
#include <limits>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "rote/accessor.h"
#include "rote/detail/tensor_impl.h"
#include "rote/error.h"
#include "rote/lists/elementwise.h"
#include "rote/tensor_options.h"

#pragma GCC visibility push(default)
namespace rote {

using std::int64_t;

class Tensor;
using TensorList = ArrayRef<Tensor>;
using TensorPair = std::tuple<Tensor, Tensor>;
using TensorTriple = std::tuple<Tensor, Tensor, Tensor>;

enum class Reduction : int64_t { None, Mean, Sum, BatchMean };
enum class Padding : std::uint8_t { Valid, Same };

namespace indexing {
class TensorIndex;
}

namespace detail {
Tensor wrap_scalar(const Scalar& value);

/// `Type` as a dependent type, which defers its use until `T` is substituted.
template <class T, class Type>
using DependentType = std::conditional_t<sizeof(T) == 0, T, Type>;
}  // namespace detail

/// A parameter type that accepts a tensor or a scalar and records whether it is an rvalue tensor.
/// Like a string_view, it is valid only until the end of the statement that created it.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(Tensor&& tensor) : tensor_(&tensor), temporary_(true) {}
  template <class T>
    requires std::is_arithmetic_v<T> || std::same_as<T, Scalar>
  Operand(T value, Tensor&& holder = detail::DependentType<T, Tensor>());

  const Tensor& operator*() const { return *tensor_; }
  const Tensor* operator->() const { return tensor_; }
  bool is_temporary() const { return temporary_; }

 private:
  const Tensor* tensor_;
  bool temporary_ = false;
};

/// Expands to a comma and the arguments, or to nothing if there are none.
#define ROTE_AND(...) __VA_OPT__(, ) __VA_ARGS__

/// A handle to a strided array: a copy shares its values and its gradient.
class Tensor {
 public:
  Tensor() noexcept {}  // NOLINT(modernize-use-equals-default): usable in default arguments below.
  Tensor(const Tensor& other) noexcept : impl_(other.impl_) {
    if (impl_ != nullptr) impl_->refs.retain();
  }
  Tensor(Tensor&& other) noexcept : impl_(other.release()) {}
  ~Tensor() {
    if (impl_ != nullptr && impl_->refs.release()) detail::destroy(impl_);
  }
  Tensor& operator=(const Tensor& other) & noexcept {
    return *this = Tensor(other);
  }  // NOLINT(bugprone-unhandled-self-assignment)
  Tensor& operator=(Tensor&& other) & noexcept {
    const Tensor previous = adopt(std::exchange(impl_, other.release()));
    return *this;
  }
  /// Assigning to a temporary writes its values, so that `x[i] = y` changes `x`.
  Tensor& operator=(const Tensor& values) &&;
  Tensor& operator=(const Scalar& value) &&;

  // Metadata.
  bool defined() const { return impl_ != nullptr; }
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }
  bool is_alias_of(const Tensor& other) const { return get().storage == other.get().storage; }
  const TensorSpec& spec() const { return get().spec; }
  Dtype dtype() const { return spec().dtype(); }
  Dtype scalar_type() const { return dtype(); }
  Device device() const { return spec().device(); }
  StorageType storage_type() const { return spec().type().storage; }
  TensorOptions options() const { return TensorOptions(dtype()).device(device()); }
  bool is_sparse() const { return spec().is_sparse(); }
  bool is_cpu() const { return device().is_cpu(); }
  bool is_cuda() const { return device().is_cuda(); }
  bool is_floating_point() const { return rote::is_floating_point(dtype()); }
  std::int64_t dim() const { return spec().rank(); }
  std::int64_t ndimension() const { return dim(); }
  std::int64_t numel() const { return spec().numel(); }
  std::int64_t element_size() const {
    return static_cast<std::int64_t>(rote::element_size(dtype()));
  }
  std::size_t nbytes() const { return static_cast<std::size_t>(numel() * element_size()); }
  IntArrayRef sizes() const { return spec().sizes(); }
  IntArrayRef strides() const { return spec().strides(); }
  std::int64_t size(std::int64_t dim) const;
  std::int64_t stride(std::int64_t dim) const;
  std::int64_t storage_offset() const;
  bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const {
    return spec().is_contiguous(format);
  }
  MemoryFormat suggest_memory_format() const { return spec().suggest_memory_format(); }

  // Data access.
  /// The address of the first element, on the tensor's device. `T` must match the dtype. The
  /// pointer may be kept, so `capture` no longer defers the kernels that use this memory.
  void* data_ptr() const { return data_ptr_as(dtype()); }
  template <class T>
  T* data_ptr() const {
    return static_cast<T*>(data_ptr_as(dtype_of<std::remove_const_t<T>>()));
  }
  template <class T>
  const T* const_data_ptr() const {
    return data_ptr<T>();
  }
  /// Like `data_ptr`, for a pointer that is not used after the next op on this memory.
  void* transient_data_ptr() const { return transient_data_ptr_as(dtype()); }
  template <class T>
  T* transient_data_ptr() const {
    return static_cast<T*>(transient_data_ptr_as(dtype_of<std::remove_const_t<T>>()));
  }
  template <class T, std::size_t Rank>
  TensorAccessor<T, Rank> accessor() const& {
    require_accessible(Rank);
    return {data_ptr<T>(), sizes().data(), strides().data()};
  }
  template <class T, std::size_t Rank>
  void accessor() && = delete;
  /// Returns the only element. On a GPU, waits for the ops that write it.
  Scalar item() const;
  template <Number T>
  T item() const {
    return item().to<T>();
  }

  // Autograd.
  bool requires_grad() const { return impl_ != nullptr && impl_->root().requires_grad; }
  const Tensor& requires_grad_(bool required = true) const;
  const Tensor& set_requires_grad(bool required) const { return requires_grad_(required); }
  bool is_leaf() const;
  /// Undefined until a backward pass reaches this leaf, or this tensor after `retain_grad`.
  Tensor grad() const;
  Tensor& mutable_grad() const;
  /// Adds this tensor's gradients to the `grad()` of the leaves that it depends on. `gradient` may
  /// be omitted for one element. With `create_graph`, the backward pass is itself recorded, and
  /// `retain_graph` defaults to true.
  void backward(const Tensor& gradient = {}, std::optional<bool> retain_graph = {},
                bool create_graph = false) const;
  /// Makes backward passes populate `grad()` for a non-leaf tensor.
  void retain_grad() const;
  /// `hook` is called with this tensor's gradient in each backward pass, and may return a
  /// replacement.
  template <class Hook>
  unsigned register_hook(Hook hook) const {
    if constexpr (std::is_void_v<std::invoke_result_t<Hook&, Tensor>>)
      return add_hook([hook](const Tensor& grad) mutable { return hook(grad), Tensor(); });
    else return add_hook(std::move(hook));
  }
  void remove_hook(unsigned id) const;
  Tensor data() const { return detach(); }
  /// Rebinds this handle, and every copy of it, to the memory of `other`.
  void set_data(const Tensor& other) const;
  /// The version counter: the number of writes to the storage, through any view.
  std::int64_t _version() const;

  // Views, reductions, matmuls and the other methods of lists/methods.h.
#define ROTE_SECTION(title)
// Each method declares and calls the free function with its name.
#define ROTE_PLAIN(Result, name, doc, parameters, names) \
  Result name parameters const {                         \
    Result name(const Tensor& self ROTE_AND parameters); \
    return name(*this ROTE_AND names);                   \
  }
#define ROTE_METHOD ROTE_PLAIN
#define ROTE_IN_PLACE(Result, name, doc, parameters, names) \
  ROTE_PLAIN(Result, name, doc, parameters, names)          \
  const Tensor& name##_ parameters const {                  \
    void name##_(const Tensor& self ROTE_AND parameters);   \
    return name##_(*this ROTE_AND names), *this;            \
  }
#define ROTE_UPDATE ROTE_IN_PLACE
#include "rote/lists/methods.h"
  Tensor operator[](int64_t index) const { return select(0, index); }
#ifdef __cpp_multidimensional_subscript  // The shell compiles C++20.
  /// `x[i, j]` is `x[i][j]`.
  template <class... Rest>
  Tensor operator[](int64_t index, int64_t next_index, Rest... rest) const {
    return select(0, index)[next_index, rest...];
  }
#endif
  template <std::same_as<bool> Bool>
  Tensor var(Bool unbiased) const {
    return var({}, unbiased);
  }
  template <std::same_as<bool> Bool>
  Tensor std(Bool unbiased) const {
    return std({}, unbiased);
  }

  // Copies.
  /// Converts to a dtype, device or memory format. Returns this tensor if it already matches
  /// `options`, unless `copy` is true.
  Tensor to(const TensorOptions& options, bool non_blocking = false, bool copy = false) const;
  Tensor to(Device device, Dtype dtype) const { return to(TensorOptions(dtype).device(device)); }
  Tensor to(const Tensor& like) const { return to(like.options()); }
  Tensor toType(Dtype dtype) const { return to(dtype); }
  Tensor cpu() const { return to(kCPU); }
  Tensor cuda() const { return to(kCUDA); }
  /// Returns the tensor in page-locked memory, which allows asynchronous copies to and from a GPU.
  Tensor pin_memory() const;
  bool is_pinned() const;
  /// With `non_blocking`, do not access pinned operands until the stream has finished the copy.
  const Tensor& copy_(const Tensor& source, bool non_blocking = false) const;
  const Tensor& fill_(const Scalar& value) const;
  const Tensor& zero_() const { return fill_(0); }
  const Tensor& uniform_(double from = 0, double to = 1) const;
  const Tensor& normal_(double mean = 0, double std = 1) const;
  const Tensor& exponential_(double lambd = 1) const;

  // Element-wise ops. An rvalue operand may donate its buffer to the result.
#define ROTE_DECLARE(name) \
  Tensor name() const&;    \
  Tensor name() &&;        \
  const Tensor& name##_() const;
  ROTE_UNARY_OPS(ROTE_DECLARE)
#undef ROTE_DECLARE
#define ROTE_DECLARE(name)           \
  Tensor name(Operand other) const&; \
  Tensor name(Operand other) &&;     \
  const Tensor& name##_(Operand other) const;
  ROTE_BINARY_OPS(ROTE_DECLARE)
#undef ROTE_DECLARE
  Tensor add(Operand other, const Scalar& alpha) const;
  Tensor sub(Operand other, const Scalar& alpha) const;
  const Tensor& add_(Operand other, const Scalar& alpha) const;
  const Tensor& sub_(Operand other, const Scalar& alpha) const;

  // Internal.
  static Tensor adopt(detail::TensorImpl* impl) noexcept {
    Tensor tensor;
    tensor.impl_ = impl;
    return tensor;
  }
  detail::TensorImpl* release() noexcept { return std::exchange(impl_, nullptr); }
  detail::TensorImpl* impl() const { return impl_; }
  detail::TensorImpl& get() const {
    if (impl_ == nullptr) [[unlikely]]
      detail::fail_undefined();
    return *impl_;
  }

 private:
  unsigned add_hook(std::function<Tensor(const Tensor&)> hook) const;
  void require_accessible(std::int64_t rank) const;
  void* data_ptr_as(Dtype expected) const;
  void* transient_data_ptr_as(Dtype expected) const;

  detail::TensorImpl* impl_ = nullptr;
};

template <class T>
  requires std::is_arithmetic_v<T> || std::same_as<T, Scalar>
Operand::Operand(T value, Tensor&& holder) : tensor_(&(holder = detail::wrap_scalar(value))) {}

/// Formats the values, then the shape, dtype and device. Long axes are elided.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace rote
#pragma GCC visibility pop
