// Gather and scatter along one axis, flip, and the `require` assertion.
#include <bit>

#include "backends/common/loop_nest.h"
#include "backends/cuda/codegen/loops.h"
#include "backends/cuda/kernels/tensor/segmented_sum.h"
#include "backends/cuda/runtime/device_assert.h"
#include "base/fail.h"
#include "ops/tensor/indexing_attrs.h"

namespace rote::cuda {
namespace {

constexpr std::string_view kHeader = "tensor/indexing.h";

gpu::Slices prepare_slices(KernelSetup& setup, IndexAttrs attrs, const TensorSpec& indexed,
                           const TensorSpec& selected) {
  setup.read_as(1, contiguous_as(setup.input(1), kInt64));
  gpu::Slices slices = make_slices(indexed, attrs.dim, selected.size(attrs.dim));
  slices.min_index = attrs.from_end ? -slices.size : 0;
  return slices;
}

// Gives `slices` the strides of `indexed` and returns true, if making it contiguous would dominate
// the cost, and its axes on each side of `dim` coalesce.
bool adopt_strides(gpu::Slices& slices, const TensorSpec& indexed, Index dim) {
  if (indexed.is_contiguous() || slices.count > slices.size / 4) return false;
  const Index indexed_axis = wrap_axis(dim, indexed.rank());
  LoopNest<1> outer;
  LoopNest<1> inner;
  for (Index axis = indexed.rank() - 1; axis >= 0; --axis) {
    if (axis != indexed_axis)
      (axis < indexed_axis ? outer : inner).add({indexed.size(axis), {indexed.stride(axis)}});
  }
  if (outer.depth() > 1 || inner.depth() > 1) return false;
  slices.strided_span = indexed.span();
  std::ranges::copy(
      std::array{outer.take().strides[0], indexed.stride(indexed_axis), inner.take().strides[0]},
      slices.strides);
  return true;
}

void attach_gather(std::string_view op, bool by_element) {
  attach(op, "by index", kAllDtypes, [=](KernelSetup& setup) {
    const IndexAttrs attrs = get_index_attrs(op, setup);
    gpu::Slices slices = prepare_slices(setup, attrs, setup.input(0), setup.output());
    std::size_t unit = element_size(setup.input(0).dtype());
    if (adopt_strides(slices, setup.input(0), attrs.dim)) {
      setup.read_as(0, setup.input(0));
    } else if (!by_element) {
      const std::size_t slice_bytes = slices.inner * unit;
      unit = std::size_t{1} << std::countr_zero(slice_bytes | setup.input_alignment(0) |
                                                setup.output_alignment());
      slices.inner = static_cast<Index>(slice_bytes / unit);
    }
    LaunchSequence steps(setup);
    add_for_each_index(steps, kHeader, formatted("Gather<{}, {}>", unit, by_element), slices,
                       {steps.output(), steps.input(0), steps.input(1)},
                       get_assert_buffer(setup.device(), op, kIndexErrorFormat));
    return steps.finish();
  });
}

// Returns the offsets in [outer, size, inner] that input 1 selects, in ascending order, each with
// the position of its index. Sorting instead of using atomics makes the result deterministic.
KeyValuePairs add_target_sort(LaunchSequence& steps, std::string_view op,
                              const gpu::Slices& indices) {
  const KeyValuePairs unsorted(steps, count_indices(indices));
  KeyValuePairs sorted(steps, count_indices(indices));
  add_for_each_index(steps, kHeader, "TargetKeys", indices,
                     {unsorted.keys, unsorted.values, steps.input(1)},
                     get_assert_buffer(steps.device(), op, kIndexErrorFormat));
  add_sort(steps, unsorted, sorted, indices.get_span());
  return sorted;
}

// The geometry of an index that has one element for each slice.
gpu::Slices get_index_vector(const gpu::Slices& slices) {
  return {1, slices.size, 1, slices.count, slices.min_index};
}

// Elements are written as slices of the flattened tensor.
void add_scatter(LaunchSequence& steps, std::string_view op, const gpu::Slices& slices,
                 bool by_element, bool adds) {
  const KeyValuePairs sorted =
      add_target_sort(steps, op, by_element ? slices : get_index_vector(slices));
  const gpu::Slices written =
      by_element ? gpu::Slices{1, slices.get_span(), 1, count_indices(slices)} : slices;
  if (adds) return add_segmented_sum(steps, written, steps.output(), steps.input(2), sorted, {});
  add_for_each_index(steps, kHeader,
                     formatted("CopySorted<{}>", element_size(steps.output().spec.dtype())),
                     written, {steps.output(), steps.input(2), sorted.keys, sorted.values});
}

Launch prepare_select_backward(KernelSetup& setup) {
  const auto& attrs = setup.attrs<IndexSelectBackwardAttrs>();
  const gpu::Slices slices =
      prepare_slices(setup, {attrs.dim, attrs.from_end}, setup.output(), setup.input(0));
  const bool accumulates = setup.request() == WriteRequest::Add;
  LaunchSequence steps(setup);
  if (!accumulates)
    add_map(steps, kIdentity, compute_dtype(setup.output().dtype()), steps.output(),
            BufferRef::scalar(0));
  if (count_indices(slices) > 0)
    add_segmented_sum(steps, slices, steps.output(), steps.input(0),
                      add_target_sort(steps, "index_select_backward", get_index_vector(slices)),
                      {.skipped_key = attrs.padding_idx,
                       .accumulates = accumulates,
                       .averages = attrs.scale_grad_by_freq});
  return steps.finish();
}

void attach_scatter(std::string_view op, bool by_element, bool adds) {
  attach(op, "sorted by index", kAllDtypes, [=](KernelSetup& setup) {
    const auto& attrs = setup.attrs<IndexAttrs>();
    gpu::Slices slices = prepare_slices(setup, attrs, setup.input(0), setup.input(2));
    if (adopt_strides(slices, setup.output(), attrs.dim)) {
      setup.read_as(0, setup.input(0));
      setup.write_as(0, setup.output());
    }
    LaunchSequence copy_steps(setup);
    add_map(copy_steps, kIdentity, setup.input(0).dtype(), copy_steps.output(),
            copy_steps.input(0));
    LaunchSequence steps(setup);
    steps.add([copy = copy_steps.finish()](const KernelArgs& args) {
      if (args.request() != WriteRequest::InPlace) copy(args);
    });
    if (count_indices(slices) > 0) add_scatter(steps, op, slices, by_element, adds);
    return steps.finish();
  });
}

// One launch per flipped axis.
Launch prepare_flip(KernelSetup& setup) {
  const TensorSpec& spec = setup.input(0);
  LaunchSequence steps(setup);
  BufferRef source = steps.input(0);
  std::uint64_t axes = setup.attrs<FlipAttrs>().axes(spec.rank());
  if (axes == 0) add_map(steps, kIdentity, spec.dtype(), steps.output(), source);
  for (; axes != 0; axes &= axes - 1) {
    const int axis = std::countr_zero(axes);
    const BufferRef target =
        std::has_single_bit(axes) ? steps.output() : steps.temporary(spec.dtype(), spec.sizes());
    add_for_each_index(steps, kHeader, formatted("Reverse<{}>", element_size(spec.dtype())),
                       make_slices(spec, axis, spec.size(axis)),
                       {target, std::exchange(source, target)});
  }
  return steps.finish();
}

Launch prepare_require(KernelSetup& setup) {
  const auto& attrs = setup.attrs<RequireAttrs>();
  LaunchSequence steps(setup);
  add_for_each_index(
      steps, kHeader, "Require", {1, 1, 1, setup.input(0).numel()}, steps.input(0),
      get_assert_buffer(setup.device(), attrs.op, attrs.message, DeviceAssertKind::Value));
  return steps.finish();
}

[[maybe_unused]] const bool kAttached = [] {
  attach_gather("index_select", false);
  attach_gather("embedding", false);
  attach_gather("gather", true);
  attach("index_select_backward", {.name = "sorted by index",
                                   .dtypes = kAllDtypes,
                                   .prepare = prepare_select_backward,
                                   .handles_add = true,
                                   .priority = kGeneralPriority});
  attach_scatter("index_copy", false, false);
  attach_scatter("index_add", false, true);
  attach_scatter("scatter", true, false);
  attach_scatter("scatter_add", true, true);
  attach("flip", "by axis", kAllDtypes, prepare_flip);
  attach("require", "scan", kAllDtypes, prepare_require);
  return true;
}();

}  // namespace
}  // namespace rote::cuda
