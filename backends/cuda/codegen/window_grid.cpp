#include "backends/cuda/codegen/window_grid.h"

#include <bit>
#include <numeric>

namespace rote::cuda {
namespace {

// Teams share long rows if there are too few results to fill a GPU, or if adjacent threads would
// otherwise read far apart. The choice depends only on the sizes, so that the summation
// order is the same on every GPU.
int choose_team_shift(Index row_length, Index thread_count, bool is_uncoalesced) {
  constexpr Index kMinRowLength = 8;
  constexpr Index kThreadsToFillGpu = 1 << 16;
  if (row_length < kMinRowLength || (thread_count >= kThreadsToFillGpu && !is_uncoalesced))
    return 0;
  return std::bit_width(static_cast<std::uint64_t>(std::min<Index>(row_length, gpu::kWarp))) - 1;
}

}  // namespace

int get_vector_width(Dtype dtype, Index size) {
  return static_cast<int>(
      std::gcd(size, static_cast<Index>(KernelSetup::kFullAlignment / element_size(dtype))));
}

Index get_max_coordinate(const geometry::AxisWindows& axis, bool is_adaptive) {
  if (is_adaptive) return axis.input_size.value * axis.output_size.value;
  return axis.input_size.value + axis.padding + axis.output_size.value * axis.stride.value +
         axis.kernel_size * axis.dilation.value;
}

// `require_alignment` still copies a misaligned input, and cannot copy into overlapping elements.
void avoid_input_copy(KernelSetup& setup, std::size_t i) {
  const TensorSpec& input = setup.input(i);
  setup.read_as(i, input);
  if (input.may_overlap_itself() && setup.input_alignment(i) < KernelSetup::kFullAlignment)
    setup.read_as(i, input.densified());
}

WindowLaunch::WindowLaunch(KernelSetup& setup, const WindowLayout& layout, const WindowWork& work) {
  grid.inner_size = grid.read_outer_stride = grid.write_outer_stride = layout.inner_size;
  for (Index k = 0; k < WindowLayout::kMaxAxes; ++k) {
    const Index axis = work.first_axis + work.axis_count - WindowLayout::kMaxAxes + k;
    const bool is_present = axis >= work.first_axis;
    grid.read_sizes[k] = is_present ? work.read.size(axis) : 1;
    grid.write_sizes[k] = geometry::Divisor::create(is_present ? work.written.size(axis) : 1);
    grid.read_outer_stride *= grid.read_sizes[k];
    grid.write_outer_stride *= grid.write_sizes[k].value;
  }

  const Dtype dtype = work.written.dtype();
  const Index max_numel = std::max(work.read.numel(), work.written.numel());
  int width = max_numel >= kMinVectorizedElements ? get_vector_width(dtype, layout.inner_size) : 1;
  const bool is_packed = width > 1;
  if (is_packed) setup.require_alignment();
  else if (work.written.numel() >= kMinVectorizedElements)
    width = get_vector_width(dtype, layout.outer_size);
  grid.inner_groups = geometry::Divisor::create(layout.inner_size / (is_packed ? width : 1));
  grid.team_count = work.written.numel() / width;

  constexpr Index kMinUncoalescedStep = 8;
  grid.team_shift =
      choose_team_shift(work.row_length, grid.team_count,
                        layout.inner_size == 1 &&
                            grid.read_sizes[2] >= kMinUncoalescedStep * grid.write_sizes[2].value);
  block_count = get_block_count(grid.team_count << grid.team_shift);
  thread_type = formatted("WindowThread<{}, {}, {}, {}>",
                          index_type(std::max(max_numel, work.max_coordinate)), work.axis_count,
                          width, is_packed);
}

}  // namespace rote::cuda
