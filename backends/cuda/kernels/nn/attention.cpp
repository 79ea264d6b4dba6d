// The native flash attention, for float32, float64, decoding, and calls that cuDNN does not
// support.
#include "backends/cuda/kernels/nn/attention.h"

#include "backends/cuda/runtime/launch_sequence.h"
#include "ops/tensor/dropout.h"

namespace rote::cuda {
namespace {

using namespace attention;

constexpr std::string_view kHeader = "nn/attention.h";

// Requests operands with contiguous rows, and describes them to the kernels.
class Problem {
 public:
  explicit Problem(KernelSetup& setup) : setup_(setup), group_size_(get_group_size(setup)) {
    constexpr Index kMaxSize = Index{1} << 30;
    const TensorSpec& query = setup.input(kQuery);
    const TensorSpec& value = setup.input(kValue);
    const Index largest = std::max({query.size(0) * query.size(1), query.size(2) * group_size_,
                                    query.size(3), value.size(2), value.size(3)});
    if (largest > kMaxSize)
      fail("on CUDA, the lengths, widths and head count must be at most {}, but one is {}",
           kMaxSize, largest);
    const auto& attrs = setup.attrs<AttentionAttrs>();
    shape.batch = static_cast<int>(query.size(0));
    shape.key_heads = static_cast<int>(value.size(1));
    shape.queries = static_cast<int>(query.size(2));
    shape.keys = static_cast<int>(value.size(2));
    shape.width = static_cast<int>(query.size(3));
    shape.value_width = static_cast<int>(value.size(3));
    shape.splits = 1;
    shape.is_causal = attrs.is_causal;
    shape.dropout_p = static_cast<float>(attrs.dropout_p);
    shape.dropout_scale = get_dropout_scale(attrs.dropout_p);
    shape.scale = get_scale(attrs, shape.width);
    shape.query = read(kQuery);
    shape.key = read(kKey);
    shape.value = read(kValue);
    if (!setup.has_input(kMask)) return;
    setup.read_as(kMask, setup.input(kMask));
    std::ranges::copy(get_mask_strides(setup.input_as_read(kMask)), shape.mask_strides);
  }

  gpu::HeadStrides read(std::size_t i) {
    const TensorSpec form = with_contiguous_rows(setup_.input(i));
    setup_.read_as(i, form);
    is_aligned_ &=
        has_aligned_rows(form, 4) && setup_.input_alignment(i) == KernelSetup::kFullAlignment;
    return get_head_strides(form);
  }

  gpu::HeadStrides write(std::size_t o) {
    const TensorSpec form = with_contiguous_rows(setup_.output(o));
    setup_.write_as(o, form);
    return get_head_strides(form);
  }

  Index count_rows() const { return shape.queries * group_size_; }
  Index count_key_heads() const { return Index{shape.batch} * shape.key_heads; }

  std::string get_head_type() const {
    return formatted("KeyHead<{}, {}, {}, {}>", type_name(setup_.input(kQuery).dtype()),
                     setup_.has_input(kMask) ? type_name(setup_.input(kMask).dtype()) : "void",
                     group_size_, shape.dropout_p > 0);
  }

  /// A kernel, with its tiles over a [row_count, column_count] result for each key head.
  struct Tiling {
    AttentionKernel kernel;
    gpu::AttentionShape shape;
    Index blocks;
  };

  /// `thread_rows` is for float32 with one chunk of columns, and shrinks for variants that use more
  /// registers.
  Tiling tile(std::string_view name, Index row_count, Index column_count, int thread_rows) const {
    const int chunks = column_count > gpu::kAttentionTile ? 2 : 1;
    thread_rows = std::min(thread_rows, setup_.input(kQuery).dtype() == kFloat64 ? 2 : 8 / chunks);
    gpu::AttentionShape tiled = shape;
    tiled.row_tiles = static_cast<int>(ceil_div(row_count, gpu::kAttentionRowGroups * thread_rows));
    tiled.column_tiles =
        static_cast<int>(std::max<Index>(1, ceil_div(column_count, chunks * gpu::kAttentionTile)));
    const std::string type = formatted("{}<AttentionBlock<{}, {}, {}, {}>>", name, get_head_type(),
                                       thread_rows, chunks, is_aligned_);
    return {{setup_.device(), {kHeader, type}},
            tiled,
            count_key_heads() * tiled.row_tiles * tiled.column_tiles};
  }

  gpu::AttentionShape shape = {};

 private:
  static TensorSpec with_contiguous_rows(const TensorSpec& spec) {
    return spec.stride(3) == 1 ? spec : contiguous_as(spec, spec.dtype());
  }

  KernelSetup& setup_;
  Index group_size_;
  bool is_aligned_ = true;
};

gpu::AttentionArgs get_inputs(const KernelArgs& args) {
  gpu::AttentionArgs operands = {};
  operands.query = args.in<void>(kQuery);
  operands.key = args.in<void>(kKey);
  operands.value = args.in<void>(kValue);
  operands.mask = args.in<void>(kMask);
  operands.seed = args.in<Index>(kSeed);
  return operands;
}

// With few rows, as in decoding, several blocks divide the keys. The lengths are run-time
// arguments, so a growing KV cache causes no recompilation.
Launch prepare_forward(KernelSetup& setup) {
  constexpr Index kBlocksToFillGpu = 512;
  constexpr Index kMinSplitTiles = 2;
  Problem problem(setup);
  problem.shape.out = problem.write(0);
  const Index row_count = problem.count_rows();
  Problem::Tiling tiling = problem.tile("Attention", row_count, problem.shape.value_width,
                                        row_count <= gpu::kAttentionRowGroups ? 1
                                        : row_count <= gpu::kAttentionTile    ? 4
                                                                              : 8);
  gpu::AttentionShape& shape = tiling.shape;
  const Index key_tiles = std::max<Index>(1, ceil_div(shape.keys, gpu::kAttentionTile));
  const Index max_splits = std::clamp<Index>(kBlocksToFillGpu / tiling.blocks, 1, gpu::kWarp);
  const Index split_tiles = std::max(kMinSplitTiles, ceil_div(key_tiles, max_splits));
  shape.splits = static_cast<int>(ceil_div(key_tiles, split_tiles));
  shape.split_keys = static_cast<int>(split_tiles * gpu::kAttentionTile);

  const Index all_rows = row_count * problem.count_key_heads();
  BufferRef partials = LaunchSequence(setup).temporary(
      get_opmath_dtype(setup.input(kQuery).dtype()),
      {shape.splits > 1 ? shape.splits : 0, all_rows, shape.value_width + 2});
  std::optional<AttentionKernel> merge;
  if (shape.splits > 1)
    merge.emplace(setup.device(),
                  KernelSource{kHeader, formatted("AttentionMerge<{}>", problem.get_head_type())});
  return [=](const KernelArgs& args) {
    gpu::AttentionArgs operands = get_inputs(args);
    operands.out = args.out<void>(0);
    operands.log_sums = args.out<void>(1);
    operands.scratch = partials.at(args);
    tiling.kernel(tiling.blocks * tiling.shape.splits, tiling.shape, operands);
    if (merge) (*merge)(get_block_count(all_rows * gpu::kWarp), tiling.shape, operands);
  };
}

// Two kernels that each recompute the scores need no atomics, so the result is bitwise
// deterministic.
Launch prepare_backward(KernelSetup& setup) {
  Problem problem(setup);
  gpu::AttentionShape& shape = problem.shape;
  shape.grad = problem.read(kGrad);
  shape.out = problem.read(kResult);
  shape.grad_query = problem.write(kQuery);
  shape.grad_key = problem.write(kKey);
  shape.grad_value = problem.write(kValue);
  const std::array passes = {
      problem.tile("AttentionQueryGradient", problem.count_rows(), shape.width, 4),
      problem.tile("AttentionKeyGradient", shape.keys, std::max(shape.width, shape.value_width),
                   4)};
  BufferRef row_terms =
      LaunchSequence(setup).temporary(get_opmath_dtype(setup.input(kQuery).dtype()),
                                      {problem.count_rows() * problem.count_key_heads(), 2});
  return [=](const KernelArgs& args) {
    gpu::AttentionArgs operands = get_inputs(args);
    operands.out = args.mutated<void>(kResult);
    operands.log_sums = args.mutated<void>(kLogSum);
    operands.scratch = row_terms.at(args);
    operands.grad = args.in<void>(kGrad);
    operands.grad_query = args.out<void>(kQuery);
    operands.grad_key = args.out<void>(kKey);
    operands.grad_value = args.out<void>(kValue);
    if (args.output_count() > kGradScores) operands.grad_scores = args.out<void>(kGradScores);
    for (const Problem::Tiling& pass : passes) pass.kernel(pass.blocks, pass.shape, operands);
  };
}

[[maybe_unused]] const bool kAttached = [] {
  attach("attention", "flash", kFloatingDtypes, prepare_forward);
  attach("attention_backward", "flash", kFloatingDtypes, prepare_backward);
  return true;
}();

}  // namespace
}  // namespace rote::cuda
