#include "backends/cuda/codegen/loops.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/common/loop_nest.h"
#include "backends/cuda/codegen/device_kernel.h"
#include "base/fail.h"

namespace rote::cuda {
namespace {

using Loops = LoopNest<gpu::kMaxOperands>;

// Below this element count launch overhead dominates, so one scalar variant serves every layout.
constexpr Index kMinVectorizedCount = 8192;

/// The operands of a kernel with one compute dtype: the output, then the inputs.
class Operands {
 public:
  Operands(Dtype compute, const BufferRef& out, ArrayRef<BufferRef> inputs)
      : compute_(compute), arrays_({out}) {
    arrays_.insert(arrays_.end(), inputs.begin(), inputs.end());
  }

  SmallVector<const TensorSpec*, 8> specs() const {
    SmallVector<const TensorSpec*, 8> all;
    for (std::size_t k = 0; k < count_strided(); ++k) all.push_back(&arrays_[k].spec);
    return all;
  }

  std::string_view index_type(Index steps) const {
    for (const BufferRef& array : arrays_) steps = std::max(steps, array.spec.span());
    return cuda::index_type(steps);
  }

  /// The number of iterations of loop `along` that the operands from index `first` on can cover in
  /// one access of up to 16 bytes. The caller checks the loop's size.
  int vector_width(ArrayRef<Loops::Loop> loops, std::size_t along, std::size_t first) const {
    std::size_t max_element_size = 0;
    for (std::size_t k = first; k < count_strided(); ++k) {
      if (loops[along].strides[k] > 1) return 1;
      if (loops[along].strides[k] == 1)
        max_element_size = std::max(max_element_size, element_size(arrays_[k].spec.dtype()));
    }
    const int width = max_element_size == 0
                          ? 1
                          : static_cast<int>(KernelSetup::kFullAlignment / max_element_size);
    for (std::size_t k = first; k < count_strided(); ++k) {
      if (loops[along].strides[k] == 0) continue;
      const auto breaks_alignment = [&](const Loops::Loop& loop) {
        return &loop != &loops[along] && loop.strides[k] % width != 0;
      };
      if (arrays_[k].alignment < width * element_size(arrays_[k].spec.dtype()) ||
          std::ranges::any_of(loops, breaks_alignment))
        return 1;
    }
    return width;
  }

  /// The kernel's trailing template arguments. `vector` is the vectorized loop, or null.
  std::string types(const Loops::Loop* vector) const {
    std::string text(type_name(arrays_[0].spec.dtype()));
    for (std::size_t k = 1; k < arrays_.size(); ++k) {
      const char* access = vector != nullptr && k < count_strided() && vector->strides[k] == 0
                               ? "Broadcast"
                               : "Dense";
      text += arrays_[k].is_host_scalar()
                  ? formatted(", HostScalar<{}, {}>", type_name(compute_), k)
                  : formatted(", {}<{}, {}>", access, type_name(arrays_[k].spec.dtype()), k);
    }
    return text;
  }

  void fill(gpu::Operands& operands, const KernelArgs& args) const {
    for (std::size_t k = 0; k < arrays_.size(); ++k) {
      const BufferRef& array = arrays_[k];
      operands.slots[k] =
          array.is_host_scalar() ? pack_scalar(array, args) : device_pointer(array.at(args));
    }
  }

 private:
  std::size_t count_strided() const {
    return std::min<std::size_t>(arrays_.size(), gpu::kMaxOperands);
  }

  // Packs a host scalar, converted to the compute dtype. For a copy, that is the scalar's own
  // dtype.
  gpu::Slot pack_scalar(const BufferRef& scalar, const KernelArgs& args) const {
    const Scalar value = scalar.kind == BufferRef::Kind::HostScalar
                             ? Scalar(scalar.value(args))
                             : args.input(scalar.index).item();
    gpu::Slot slot = 0;
    visit_dtype(compute_, [&]<class T>(T) {
      T converted;
      if constexpr (std::is_integral_v<T>) converted = static_cast<T>(value.toLong());
      else converted = value.to<T>();
      std::memcpy(&slot, &converted, sizeof converted);
    });
    return slot;
  }

  Dtype compute_;
  std::vector<BufferRef> arrays_;
};

void append(std::vector<Loops::Loop>& loops, const Loops& nest) {
  for (std::size_t level = 0; level < nest.depth(); ++level) loops.push_back(nest[level]);
}

void vectorize_loop(Loops::Loop& loop, int width) {
  loop.size /= width;
  for (Index& stride : loop.strides) stride *= width;
}

/// The first `depth` loops make up `count`, and the rest `reduced_count`.
gpu::Nest<> make_device_nest(ArrayRef<Loops::Loop> loops, std::size_t depth) {
  if (loops.size() > gpu::kMaxLoops)
    fail("the operands need {} nested loops, but CUDA kernels support at most {}", loops.size(),
         gpu::kMaxLoops);
  gpu::Nest<> nest{};
  nest.count = nest.reduced_count = 1;
  nest.depth = static_cast<int>(depth);
  nest.reduced_depth = static_cast<int>(loops.size() - depth);
  for (std::size_t level = 0; level < loops.size(); ++level) {
    gpu::Loop& loop = nest.loops[level];
    loop.size = geometry::Divisor::create(loops[level].size);
    (level < depth ? nest.count : nest.reduced_count) *= loops[level].size;
    std::ranges::copy(loops[level].strides, loop.strides);
  }
  return nest;
}

int select_loop_capacity(std::size_t loops) { return loops <= 4 ? 4 : gpu::kMaxLoops; }

// Sets `lanes` and `chunks`, and returns the block count per chunk. Depends only on the sizes, so
// that the summation order is the same on every GPU.
Index partition_reduction(gpu::Nest<>& nest) {
  constexpr Index kBlocksToFillGpu = 1024;
  constexpr Index kMinStepsPerChunk = 16;
  // A small reduction is fastest with few iterations per thread, even if its reads coalesce poorly.
  const int max_adjacent_outputs = nest.count * nest.reduced_count < (1 << 18) ? 4 : gpu::kWarp;
  const int max_lanes =
      nest.across != 0 ? gpu::kThreads / round_up_to_power_of_two(nest.count, max_adjacent_outputs)
                       : gpu::kThreads;
  nest.lanes = round_up_to_power_of_two(ceil_div(nest.reduced_count, 4), max_lanes);
  const Index blocks = ceil_div(nest.count, gpu::kThreads / nest.lanes);
  nest.chunks = static_cast<int>(std::max<Index>(
      1,
      std::min(kBlocksToFillGpu / blocks, nest.reduced_count / (nest.lanes * kMinStepsPerChunk))));
  return blocks;
}

}  // namespace

void add_map(LaunchSequence& steps, const Formula& formula, Dtype compute, const BufferRef& out,
             ArrayRef<BufferRef> inputs) {
  const Index count = out.spec.numel();
  if (count == 0) return;
  Operands operands(compute, out, inputs);
  std::vector<Loops::Loop> loops;
  append(loops, make_loop_nest<gpu::kMaxOperands>(out.spec.sizes(), operands.specs()));

  int width = count >= kMinVectorizedCount ? operands.vector_width(loops, 0, 0) : 1;
  const bool is_multi_output = formula.outputs > 1;
  if (width > 1 && (loops.size() > 1 || is_multi_output) && loops[0].size % width != 0) width = 1;
  // Enough loads in flight to cover the memory's latency.
  const int unroll = count < kMinVectorizedCount || is_multi_output ? 1 : width > 1 ? 2 : 4;
  const std::string type =
      formatted("{}<{}, {}, {}, {}, {}, {}, {}>", is_multi_output ? "MultiOutputMap" : "Map",
                formula.name, type_name(compute), operands.index_type(count),
                width > 1 && loops.size() == 1 ? 1 : select_loop_capacity(loops.size()), width,
                is_multi_output ? formula.outputs : unroll,
                operands.types(width > 1 ? loops.data() : nullptr));
  if (width > 1) vectorize_loop(loops[0], width);
  gpu::Nest<> nest = make_device_nest(loops, loops.size());
  nest.tail = static_cast<int>(count % width);

  steps.add([kernel = DeviceKernel<gpu::Nest<>, gpu::Operands>(steps.device(),
                                                               {{"map.h", formula.header}, type}),
             blocks = get_block_count(ceil_div(nest.count, unroll)), nest,
             operands = std::move(operands)](const KernelArgs& args) {
    gpu::Operands slots{};
    operands.fill(slots, args);
    kernel(blocks, nest, slots);
  });
}

Reducer Reducer::fold(std::string_view formula, Dtype compute, double divisor) {
  return {formatted("Fold<{}, {}>", formula, type_name(compute)), compute, divisor};
}

void add_reduction(LaunchSequence& steps, const Reducer& reducer, const Formula& formula,
                   IntArrayRef sizes, const BufferRef& out, ArrayRef<BufferRef> inputs) {
  if (out.spec.numel() == 0) return;
  Operands operands(reducer.compute, out, inputs);
  const auto specs = operands.specs();
  Loops kept;
  Loops reduced;
  for (const Index axis : axis_order(sizes, ArrayRef<const TensorSpec*>(specs).slice(1))) {
    Loops::Loop loop{sizes[axis]};
    for (std::size_t k = 0; k < specs.size(); ++k)
      loop.strides[k] = broadcast_stride(*specs[k], std::ssize(sizes), axis);
    (loop.strides[0] != 0 ? kept : reduced).add(loop);
  }
  std::vector<Loops::Loop> loops;
  append(loops, kept);
  append(loops, reduced);

  // Adjacent threads and vector lanes follow the first input's contiguous axis.
  const bool across =
      kept.depth() > 0 && (reduced.depth() == 0 || kept[0].strides[1] < reduced[0].strides[1]);
  const std::size_t along = across ? 0 : kept.depth();
  const Index elements = kept.steps() * reduced.steps();
  int width = elements >= kMinVectorizedCount ? operands.vector_width(loops, along, 1) : 1;
  if (width > 1 && loops[along].size % width != 0) width = 1;
  const std::string type = formatted(
      "Reduce<{}, {}, {}, {}, {}, {}, {}, {}>", reducer.type, formula.name,
      type_name(reducer.compute), operands.index_type(elements), select_loop_capacity(loops.size()),
      width, across && width > 1, operands.types(width > 1 ? &loops[along] : nullptr));
  if (width > 1) vectorize_loop(loops[along], width);
  gpu::Nest<> nest = make_device_nest(loops, kept.depth());
  nest.across = across ? 1 : 0;
  const Index blocks = partition_reduction(nest);
  // An accumulator takes at most 16 bytes.
  BufferRef partials =
      steps.temporary(kInt64, {nest.chunks > 1 ? nest.chunks : 0, out.spec.numel(), 2});

  steps.add([kernel = DeviceKernel<gpu::Nest<>, gpu::ReduceOperands>(
                 steps.device(), {{"reduce.h", formula.header}, type}),
             blocks, nest, partials, divisor = reducer.divisor,
             operands = std::move(operands)](const KernelArgs& args) {
    gpu::ReduceOperands slots = {{}, partials.at(args), divisor, false};
    operands.fill(slots, args);
    kernel(blocks * nest.chunks, nest, slots);
    slots.merges = true;
    if (nest.chunks > 1) kernel(blocks, nest, slots);
  });
}

}  // namespace rote::cuda
