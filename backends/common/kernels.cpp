#include "backends/common/kernels.h"

#include "rote/extend/inference.h"

namespace rote {
namespace {

// The promoted dtype, but wide enough for any integer scalar.
Dtype comparison_dtype(const KernelSetup& setup) {
  if (setup.input_count() == 1) return setup.input(0).dtype();
  const Dtype promoted = promoted_dtype({setup.input(0).type(), setup.input(1).type()});
  return is_floating_point(promoted)
             ? promoted
             : promote_types(setup.input(0).dtype(), setup.input(1).dtype());
}

}  // namespace

TensorSpec make_opmath_contiguous(const TensorSpec& spec) {
  return {get_opmath_dtype(spec.dtype()), spec.device(), spec.sizes()};
}

void request_opmath_operands(KernelSetup& setup) {
  for (std::size_t i = 0; i < setup.input_count(); ++i) {
    const TensorSpec& input = setup.input(i);
    if (input.dtype() != get_opmath_dtype(input.dtype()))
      setup.read_as(i, make_opmath_contiguous(input));
  }
  for (std::size_t o = 0; o < setup.output_count(); ++o) {
    const TensorSpec& output = setup.output(o);
    if (output.dtype() != get_opmath_dtype(output.dtype()))
      setup.write_as(o, make_opmath_contiguous(output));
  }
}

TensorSpec with_axis_fastest(const TensorSpec& spec, Index axis, Dtype dtype) {
  Dims order;
  if (spec.rank() > 0) order.push_back(axis);
  for (std::int64_t other = spec.rank() - 1; other >= 0; --other) {
    if (other != axis) order.push_back(other);
  }
  return {dtype, spec.device(), spec.sizes(), dense_strides(spec.sizes(), order)};
}

ElementwiseCall::ElementwiseCall(KernelSetup& setup, bool compares) : operands({&setup.output()}) {
  setup.take_as_given();
  const Dtype dtype = compares ? comparison_dtype(setup) : setup.output().dtype();
  compute = get_compute_dtype(dtype);
  for (std::size_t i = 0; i < setup.input_count(); ++i) {
    const TensorSpec& input = *operands.push_back(&setup.input(i));
    // A float16 0.1 equals the scalar 0.1 only after the scalar is rounded to float16 too.
    if (!compares || dtype == get_opmath_dtype(dtype) || input.dtype() == dtype) continue;
    operands.back() = &rounded_.push_back(input.densified(dtype, input.device()));
    setup.read_as(i, rounded_.back());
  }
}

TensorSpec request_reduction_input(KernelSetup& setup, Dtype compute) {
  const TensorSpec& original = setup.input(0);
  // Converting to the compute type replaces converting to the requested dtype, unless the latter is
  // a narrowing conversion.
  const Dtype requested = setup.attrs<ReduceAttrs>().dtype.value_or(original.dtype());
  const bool narrows =
      requested != compute && promote_types(original.dtype(), requested) != requested;
  const TensorSpec input = narrows ? original.densified(requested, original.device()) : original;
  setup.read_as(0, input);
  return input;
}

SortedRows SortedRows::to_sort(KernelSetup& setup) {
  const TensorSpec& input = setup.input(0);
  const Dtype dtype = get_compute_dtype(input.dtype());
  const Index axis = wrap_axis(setup.attrs<SortAttrs>().dim, input.rank());
  setup.read_as(0, with_axis_fastest(input, axis, dtype));
  setup.write_as(0, with_axis_fastest(setup.output(), axis));
  const AroundAxis around(input, axis);
  return {dtype, around.outer * around.inner, around.size, AroundAxis(setup.output(), axis).size};
}

SortedRows SortedRows::to_search(KernelSetup& setup) {
  const TensorSpec& sorted = setup.input(0);
  const Dtype dtype = get_compute_dtype(sorted.dtype());
  for (const std::size_t i : {0, 1}) setup.read_as(i, contiguous_as(setup.input(i), dtype));
  const Index count = sorted.rank() > 1 ? setup.output().size(-1) : setup.output().numel();
  return {dtype, setup.output().numel() / count, sorted.size(-1), count};
}

Dtype read_sparse_operands(KernelSetup& setup) {
  const Dtype dtype = get_compute_dtype(setup.input(0).dtype());
  for (const std::size_t i : {0, 1}) {
    if (setup.has_input(i)) setup.read_as(i, contiguous_as(setup.input(i), dtype));
  }
  setup.write_as(0, contiguous_as(setup.output(), dtype));
  return dtype;
}

AroundAxis::AroundAxis(const TensorSpec& spec, Index axis) {
  const Index wrapped_axis = wrap_axis(axis, spec.rank());
  for (Index other = 0; other < spec.rank(); ++other)
    (other < wrapped_axis ? outer : other == wrapped_axis ? size : inner) *= spec.size(other);
}

}  // namespace rote
