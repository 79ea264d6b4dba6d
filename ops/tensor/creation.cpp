#include "rote/creation.h"

#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "ops/helpers.h"
#include "ops/tensor/generators.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/output_buffer.h"

namespace rote {
namespace {

const Op& kArange =
    define_generator("arange", "Writes start + i * step at index i.")
        .attribute(&ArangeAttrs::start, "start", "The first value.", {.affects = Affects::Values})
        .attribute(&ArangeAttrs::step, "step", "The distance between values.",
                   {.affects = Affects::Values});

Dtype get_default_dtype(const Scalar& value) {
  return value.isFloatingPoint() ? kFloat32 : value.type();
}

std::int64_t arange_length(const Scalar& start, const Scalar& end, const Scalar& step) {
  const double steps = (end.toDouble() - start.toDouble()) / step.toDouble();
  if (!std::isfinite(steps) || steps < 0)
    fail(
        "arange: (end - start) / step must be finite and non-negative, got start={}, end={}, "
        "step={}",
        start, end, step);
  if (start.isFloatingPoint() || end.isFloatingPoint() || step.isFloatingPoint())
    return Scalar(std::ceil(steps)).toLong();
  // Uses integer arithmetic, because `steps` is inexact for integers above 2^53.
  const __int128_t distance = static_cast<__int128_t>(end.toLong()) - start.toLong();
  return static_cast<std::int64_t>(distance / step.toLong() +
                                   (distance % step.toLong() != 0 ? 1 : 0));
}

Tensor empty_as(const TensorSpec& spec, const TensorOptions& options) {
  return apply_requires_grad(
      options.pinned_memory() ? detail::new_pinned_tensor(spec) : empty(spec), options);
}

}  // namespace

Op& define_generator(std::string_view name, std::string description) {
  return define_op(name, std::move(description))
      .input("like", "Determines the shape, dtype and device; its values are not read.")
      .in_place({{0}})
      .gradient({}, [](const Backward& b) { b.set(0, zeros_like(b.grad())); });
}

Tensor empty(const TensorSpec& spec) {
  if (!spec.defined()) detail::fail_undefined();
  if (spec.device().is_cuda()) detail::get_backend(spec.device());
  const detail::InlineCallScope active;
  return detail::new_result(active.thread(),
                            spec.is_wrapped_scalar() || spec.is_sparse() ? spec.densified() : spec);
}

Tensor empty_impl(IntArrayRef sizes, const TensorOptions& options) {
  return empty_as({options.dtype(), options.device(), sizes,
                   options.memory_format_or(MemoryFormat::Contiguous)},
                  options);
}

Tensor full_impl(IntArrayRef sizes, const Scalar& value, const TensorOptions& options) {
  return apply_requires_grad(allocate_output(sizes, options, get_default_dtype(value)).fill_(value),
                             options);
}

Tensor zeros_impl(IntArrayRef sizes, const TensorOptions& options) {
  return full(sizes, 0.0, options);
}

Tensor ones_impl(IntArrayRef sizes, const TensorOptions& options) {
  return full(sizes, 1.0, options);
}

Tensor empty_like_impl(const Tensor& like, const TensorOptions& options) {
  const Dtype dtype = options.dtype_or(like.dtype());
  const Device device = options.device_or(like.device());
  const MemoryFormat format = options.memory_format_or(MemoryFormat::Preserve);
  return empty_as(format == MemoryFormat::Preserve
                      ? like.spec().densified(dtype, device)
                      : TensorSpec(dtype, device, like.sizes(), format),
                  options);
}

Tensor full_like_impl(const Tensor& like, const Scalar& value, const TensorOptions& options) {
  return apply_requires_grad(allocate_like(like, options).fill_(value), options);
}

Tensor zeros_like_impl(const Tensor& like, const TensorOptions& options) {
  return full_like(like, 0, options);
}

Tensor ones_like_impl(const Tensor& like, const TensorOptions& options) {
  return full_like(like, 1, options);
}

Tensor arange_impl(const Scalar& end, const TensorOptions& options) {
  return arange(0, end, 1, options);
}

Tensor arange_impl(const Scalar& start, const Scalar& end, const TensorOptions& options) {
  return arange(start, end, 1, options);
}

Tensor arange_impl(const Scalar& start, const Scalar& end, const Scalar& step,
                   const TensorOptions& options) {
  const bool floating = start.isFloatingPoint() || end.isFloatingPoint() || step.isFloatingPoint();
  return apply_requires_grad(generate(allocate_output(arange_length(start, end, step), options,
                                                      floating ? kFloat32 : kInt64),
                                      kArange, ArangeAttrs{start, step}),
                             options);
}

// Each half is computed from its own endpoint, so both endpoints are exact.
Tensor linspace_impl(const Scalar& start, const Scalar& end, int64_t steps,
                     const TensorOptions& options) {
  if (steps < 0) fail("linspace: steps must be non-negative, got {}", steps);
  const double step =
      steps > 1 ? (end.toDouble() - start.toDouble()) / static_cast<double>(steps - 1) : 0;
  const int64_t first_half = steps == 1 ? 1 : steps / 2;
  Tensor values = allocate_output(steps, options);
  const TensorOptions float64_options = dtype(kFloat64).device(values.device());
  values.narrow(0, 0, first_half).copy_(arange(first_half, float64_options) * step + start);
  values.slice(0, first_half)
      .copy_(arange(first_half - steps + 1, 1, float64_options) * step + end);
  return apply_requires_grad(std::move(values), options);
}

Tensor eye_impl(int64_t n, const TensorOptions& options) { return eye(n, n, options); }

Tensor eye_impl(int64_t n, int64_t m, const TensorOptions& options) {
  Tensor matrix = allocate_output({n, m}, options).zero_();
  matrix.diagonal().fill_(1);
  return apply_requires_grad(std::move(matrix), options);
}

Tensor new_empty_impl(const Tensor& self, IntArrayRef sizes, const TensorOptions& options) {
  return empty(
      sizes,
      options.dtype(options.dtype_or(self.dtype())).device(options.device_or(self.device())));
}

Tensor new_full_impl(const Tensor& self, IntArrayRef sizes, const Scalar& value,
                     const TensorOptions& options) {
  return apply_requires_grad(self.new_empty(sizes, options.requires_grad(false)).fill_(value),
                             options);
}

Tensor new_zeros_impl(const Tensor& self, IntArrayRef sizes, const TensorOptions& options) {
  return self.new_full(sizes, 0, options);
}

Tensor new_ones_impl(const Tensor& self, IntArrayRef sizes, const TensorOptions& options) {
  return self.new_full(sizes, 1, options);
}

Tensor from_blob(void* data, IntArrayRef sizes, const TensorOptions& options) {
  return from_blob(data, sizes, std::function<void(void*)>(), options);
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, const TensorOptions& options) {
  return from_blob(data, sizes, strides, nullptr, options);
}

Tensor from_blob(void* data, IntArrayRef sizes, std::function<void(void*)> release,
                 const TensorOptions& options) {
  return from_blob(data, sizes,
                   dense_strides(sizes, options.memory_format_or(MemoryFormat::Contiguous)),
                   std::move(release), options);
}

Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides,
                 std::function<void(void*)> release, const TensorOptions& options) {
  const TensorSpec spec(options.dtype(), options.device(), sizes, strides);
  detail::get_backend(spec.device());
  if (data == nullptr && spec.numel() > 0)
    fail("from_blob: data must not be null for a non-empty tensor, {}", spec);
  if (reinterpret_cast<std::uintptr_t>(data) % element_size(spec.dtype()) != 0)
    fail("from_blob: data is not aligned to the {} bytes of {}", element_size(spec.dtype()),
         spec.dtype());
  return apply_requires_grad(detail::wrap_memory(data, spec, std::move(release)), options);
}

TensorLiteral::TensorLiteral(const void* values, Dtype dtype, IntArrayRef sizes)
    : values_(empty(sizes, dtype)) {
  if (values_.numel() > 0) std::memcpy(values_.transient_data_ptr(), values, values_.nbytes());
}

TensorLiteral::TensorLiteral(std::initializer_list<TensorLiteral> rows) : TensorLiteral() {
  std::vector<Tensor> parts;
  for (const TensorLiteral& row : rows) {
    parts.push_back(row.values_);
    if (row.values_.sizes() != parts[0].sizes())
      fail("tensor: all rows must have the same shape, got {} and {}", parts[0].sizes(),
           row.values_.sizes());
  }
  if (!parts.empty()) values_ = stack(parts);
}

Tensor tensor(const TensorLiteral& literal, const TensorOptions& options) {
  const Tensor& values = literal.values_;
  Dtype default_dtype = values.dtype();
  if (default_dtype == kFloat64) default_dtype = kFloat32;
  if (default_dtype == kInt32) default_dtype = kInt64;
  return apply_requires_grad(allocate_output(values.sizes(), options, default_dtype).copy_(values),
                             options);
}

}  // namespace rote
