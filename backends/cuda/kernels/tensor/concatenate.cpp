// Concatenation, as one multi-tensor copy for each dtype among the inputs.
#include "ops/tensor/concatenate.h"

#include <bit>
#include <map>

#include "backends/common/loop_nest.h"
#include "backends/cuda/codegen/multi_tensor.h"
#include "backends/cuda/runtime/launch_sequence.h"

namespace rote::cuda {
namespace {

using Loop = LoopNest<2>::Loop;

constexpr int kMaxDepth = 4;
constexpr int kUnroll = 4;

// A copy from an input, or a part of one, to the output. Offsets and strides are in elements: the
// target's, then the source's.
struct Copy {
  std::size_t input;
  std::array<Index, 2> offsets;
  SmallVector<Loop, kMaxDepth> loops;

  bool is_contiguous() const { return loops.size() == 1 && has_unit_strides(); }
  bool has_unit_strides() const { return loops[0].strides[0] == 1 && loops[0].strides[1] == 1; }
};

// An input that needs more than kMaxDepth loops is made dense first, after which it needs two.
Copy plan_copy(KernelSetup& setup, std::size_t input, const TensorSpec& output, Index offset) {
  const TensorSpec& source = setup.input(input);
  const TensorSpec target = output.with_layout(source.sizes(), output.strides());
  LoopNest<2> nest = make_loop_nest<2>(source.sizes(), {&target, &source});
  if (nest.depth() > kMaxDepth) {
    const TensorSpec dense = target.densified(source.dtype(), source.device());
    setup.read_as(input, dense);
    nest = make_loop_nest<2>(source.sizes(), {&target, &dense});
  }
  Copy copy = {input, {offset, 0}, {}};
  for (std::size_t level = 0; level < nest.depth(); ++level) copy.loops.push_back(nest[level]);
  if (copy.loops.empty()) copy.loops.push_back({1, {1, 1}});
  return copy;
}

// Bisects `copy` until the offsets within each part fit in an int.
void append_split(std::vector<Copy>& copies, Copy copy) {
  const auto get_extent = [](const Loop& loop) {
    return (loop.size - 1) * std::ranges::max(loop.strides);
  };
  Index extent = 0;
  for (const Loop& loop : copy.loops) extent += get_extent(loop);
  if (extent < kMaxEntrySize) return copies.push_back(std::move(copy));
  Loop& longest = *std::ranges::max_element(copy.loops, {}, get_extent);
  const Index size = longest.size;
  longest.size = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(size - 1)));
  append_split(copies, copy);
  for (const int k : {0, 1}) copy.offsets[k] += longest.size * longest.strides[k];
  longest.size = size - longest.size;
  append_split(copies, std::move(copy));
}

// The widest vector, up to 16 bytes, that every copy can use.
Index get_vector_width(const KernelSetup& setup, const std::vector<Copy>& copies) {
  std::uint64_t multiples = setup.output_alignment() / element_size(setup.output().dtype());
  for (const Copy& copy : copies) {
    if (!copy.has_unit_strides()) return 1;
    multiples |= setup.input_alignment(copy.input) / element_size(setup.input(copy.input).dtype());
    multiples |= copy.offsets[0] | copy.offsets[1] | copy.loops[0].size;
    for (std::size_t level = 1; level < copy.loops.size(); ++level)
      multiples |= copy.loops[level].strides[0] | copy.loops[level].strides[1];
  }
  return Index{1} << std::countr_zero(multiples);
}

// Without a conversion, one kernel for each size of vector serves all dtypes.
std::string get_vector_types(Dtype target, Dtype source, Index width) {
  if (target != source) return formatted("{}, {}, {}", type_name(target), type_name(source), width);
  const std::size_t bytes = width * element_size(source);
  const std::string_view unit = type_name(bytes == 1 ? kUInt8 : bytes == 2 ? kInt16 : kInt32);
  return formatted("{}, {}, {}", unit, unit, std::max<std::size_t>(bytes / 4, 1));
}

template <int Depth>
PlannedEntry<gpu::CopyEntry<Depth>> plan_entry(const KernelSetup& setup, const Copy& copy,
                                               Index width) {
  PlannedEntry<gpu::CopyEntry<Depth>> planned = {.input = copy.input};
  planned.byte_offsets[0] = copy.offsets[0] * element_size(setup.output().dtype());
  planned.byte_offsets[1] = copy.offsets[1] * element_size(setup.input(copy.input).dtype());
  planned.entry.size = 1;
  for (std::size_t level = 0; level < std::max<std::size_t>(Depth, 1); ++level) {
    Loop loop = level < copy.loops.size() ? copy.loops[level] : Loop();
    if (level == 0) loop.size /= width;
    else loop.strides = {loop.strides[0] / width, loop.strides[1] / width};
    planned.entry.size *= static_cast<int>(loop.size);
    if constexpr (Depth > 0)
      planned.entry.loops[level] = {
          static_cast<unsigned>(loop.size),
          {static_cast<int>(loop.strides[0]), static_cast<int>(loop.strides[1])}};
  }
  return planned;
}

template <int Depth>
Launch prepare_copies(KernelSetup& setup, Dtype source_dtype, const std::vector<Copy>& copies) {
  const Index width = get_vector_width(setup, copies);
  std::vector<PlannedEntry<gpu::CopyEntry<Depth>>> entries;
  entries.reserve(copies.size());
  for (const Copy& copy : copies) entries.push_back(plan_entry<Depth>(setup, copy, width));
  const std::string body =
      formatted("CopyMany<{}, {}, {}>",
                get_vector_types(setup.output().dtype(), source_dtype, width), Depth, kUnroll);
  return [kernel = MultiTensorKernel<gpu::CopyEntry<Depth>, gpu::EmptyArgs>(
              setup, "tensor/concatenate.h", body, gpu::kThreads * kUnroll, std::move(entries))](
             const KernelArgs& args) {
    kernel.launch({}, [&](std::size_t input, int k) {
      return k == 0 ? args.out<void>() : args.mutated<void>(input);
    });
  };
}

Launch prepare_concatenate(KernelSetup& setup) {
  setup.take_as_given();
  const TensorSpec output = setup.output().densified();
  setup.write_as(0, output);
  const Index axis = setup.attrs<ConcatenateAttrs>().dim;
  std::map<Dtype, std::vector<Copy>> copies_by_dtype;
  Index offset = 0;
  for (std::size_t i = 0; i < setup.input_count(); ++i) {
    const TensorSpec& input = setup.input(i);
    if (input.numel() == 0) continue;
    append_split(copies_by_dtype[input.dtype()], plan_copy(setup, i, output, offset));
    offset += input.size(axis) * output.stride(axis);
  }
  // Fewer loops make smaller entries, so that more inputs fit in one launch.
  LaunchSequence steps(setup);
  for (const auto& [dtype, copies] : copies_by_dtype) {
    if (std::ranges::all_of(copies, &Copy::is_contiguous))
      steps.add(prepare_copies<0>(setup, dtype, copies));
    else if (std::ranges::all_of(copies, [](const Copy& copy) { return copy.loops.size() <= 2; }))
      steps.add(prepare_copies<2>(setup, dtype, copies));
    else steps.add(prepare_copies<kMaxDepth>(setup, dtype, copies));
  }
  return steps.finish();
}

[[maybe_unused]] const bool kAttached =
    (attach("concatenate", "multi-tensor", kAllDtypes, prepare_concatenate), true);

}  // namespace
}  // namespace rote::cuda
