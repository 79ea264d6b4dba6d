#include "backends/cuda/kernels/tensor/selection.h"

#include <bit>

#include "backends/cuda/codegen/device_kernel.h"
#include "backends/cuda/codegen/slices.h"
#include "backends/cuda/device/tensor/selection_arguments.h"

namespace rote::cuda {
namespace {

constexpr std::string_view kHeader = "tensor/selection.h";
constexpr Index kMaxRankedLength = 32;
// The candidates that a thread holds.
constexpr int kMinSteps = 4;
constexpr int kMaxSteps = 16;
constexpr Index kChunkSize = Index{gpu::kThreads} * kMaxSteps;

// Rows of values or of survivors.
struct Candidates {
  std::string reader;
  Index length;
  BufferRef keys;
  std::optional<BufferRef> positions = {};
};

void add_pass(LaunchSequence& steps, const SortedRows& rows, const Candidates& input,
              const Candidates& output, int thread_count, int step_count) {
  const Index chunk_count = ceil_div(input.length, Index{thread_count} * step_count);
  const gpu::SelectionShape shape = {
      .row_count = rows.rows,
      .length = static_cast<int>(input.length),
      .chunk_count = static_cast<int>(chunk_count),
      .count = static_cast<int>(rows.count),
      .output_length = static_cast<int>(output.length),
      .position_bits =
          static_cast<int>(std::bit_width(static_cast<std::uint64_t>(rows.length) + 1))};
  const DeviceKernel<gpu::SelectionShape, gpu::SelectionArgs> kernel(
      steps.device(), {kHeader, formatted("SelectFirst<{}, {}, {}, {}>", input.reader, thread_count,
                                          step_count, chunk_count == 1)});
  steps.add([kernel, shape, input = input, output = output,
             block_count =
                 get_block_count(rows.rows * chunk_count * thread_count)](const KernelArgs& args) {
    const auto get_positions = [&](const Candidates& candidates) {
      return candidates.positions ? candidates.positions->at<unsigned>(args) : nullptr;
    };
    kernel(
        block_count, shape,
        {input.keys.at(args), get_positions(input), output.keys.at(args), get_positions(output)});
  });
}

}  // namespace

bool can_select(const SortedRows& rows) {
  return rows.count <= gpu::kMaxSelected && rows.length <= INT32_MAX;
}

Launch prepare_selection(KernelSetup& setup, const SortedRows& rows) {
  const auto& attrs = setup.attrs<SortAttrs>();
  const TensorSpec& input = setup.input(0);
  // The kernels widen the values themselves.
  setup.read_as(0, with_axis_fastest(input, wrap_axis(attrs.dim, input.rank()), input.dtype()));
  LaunchSequence steps(setup);
  Candidates candidates = {
      formatted("ValueReader<{}, {}>", type_name(input.dtype()), attrs.descending), rows.length,
      steps.input(0)};
  if (rows.length <= kMaxRankedLength) {
    add_for_each_index(steps, kHeader, formatted("SelectByRank<{}>", candidates.reader),
                       {.outer = rows.rows,
                        .size = rows.length,
                        .inner = 1,
                        .count = rows.length,
                        .other_size = rows.count},
                       {steps.output(), steps.input(0)});
    return steps.finish();
  }

  while (candidates.length > kChunkSize) {
    const Index length = candidates.length / kChunkSize * rows.count +
                         std::min(rows.count, candidates.length % kChunkSize);
    Candidates survivors = {formatted("SurvivorReader<{}>", type_name(input.dtype())), length,
                            steps.temporary(rows.dtype, {rows.rows, length}),
                            steps.temporary(kInt32, {rows.rows, length})};
    add_pass(steps, rows, candidates, survivors, gpu::kThreads, kMaxSteps);
    candidates = std::move(survivors);
  }
  const bool fits_warp = candidates.length <= Index{gpu::kWarp} * kMaxSteps &&
                         rows.count <= gpu::kMaxSelected / (gpu::kThreads / gpu::kWarp);
  const int thread_count = fits_warp ? gpu::kWarp : gpu::kThreads;
  add_pass(steps, rows, candidates, {"", rows.count, steps.output()}, thread_count,
           candidates.length <= Index{thread_count} * kMinSteps ? kMinSteps : kMaxSteps);
  return steps.finish();
}

}  // namespace rote::cuda
