#include "backends/cuda/kernels/tensor/segmented_sum.h"

#include "backends/cuda/codegen/device_kernel.h"
#include "backends/cuda/device/tensor/segmented_sum_arguments.h"

namespace rote::cuda {
namespace {

// One thread may add all items of the top level. Another level costs another launch.
constexpr Index kMaxTopLevelItems = 512;

int count_levels(Index slice_count) {
  if (slice_count <= gpu::kMaxSequentialRun) return 0;
  int level_count = 1;
  while ((slice_count >> gpu::kSegmentBits * level_count) > kMaxTopLevelItems) ++level_count;
  return level_count;
}

}  // namespace

void add_segmented_sum(LaunchSequence& steps, gpu::Slices slices, const BufferRef& target,
                       const BufferRef& source, const KeyValuePairs& sorted,
                       const SegmentedSumOptions& options) {
  const Dtype dtype = source.spec.dtype();
  const Dtype compute = compute_dtype(dtype);
  Index width = KernelSetup::kFullAlignment / element_size(compute);
  if (slices.inner % width != 0 || slices.strided_span > 0 ||
      std::min(source.alignment, target.alignment) < width * element_size(dtype))
    width = 1;
  slices.inner /= width;

  const int level_count = count_levels(slices.count);
  const auto count_threads = [&](int level) {
    return slices.outer * (slices.count >> gpu::kSegmentBits * level) * slices.inner;
  };
  Index partial_count = 0;
  for (int level = 1; level <= level_count; ++level) partial_count += count_threads(level) * width;
  const BufferRef partials = steps.temporary(compute, partial_count);

  const auto add_launch = [&](const std::string& type, int level, Index thread_count) {
    steps.add([thread_count, target = target, source = source, sorted = sorted, partials = partials,
               shape = gpu::SegmentedSumShape{slices, options.skipped_key, level},
               kernel = DeviceKernel<gpu::SegmentedSumShape, gpu::SegmentedSumArgs>(
                   steps.device(), {{"tensor/segmented_sum.h"}, type})](const KernelArgs& args) {
      kernel(get_block_count(thread_count), shape,
             {target.at(args), source.at(args), sorted.keys.at<Index>(args),
              sorted.values.at<Index>(args), partials.at(args)});
    });
  };
  const std::string types = formatted("{}, {}, {}, {}", type_name(dtype), type_name(compute), width,
                                      index_type(count_indices(slices)));
  for (int level = 1; level <= level_count; ++level)
    add_launch(formatted("SumSegments<{}>", types), level, count_threads(level));
  add_launch(formatted("SumRuns<{}, {}, {}, {}>", types, type_name(target.spec.dtype()),
                       options.accumulates, options.averages),
             level_count, count_threads(0));
}

}  // namespace rote::cuda
