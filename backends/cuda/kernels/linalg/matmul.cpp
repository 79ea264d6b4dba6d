// matmul and linear: on cuBLASLt, or on the tiled kernel if they are small or cuBLASLt has no
// algorithm.
#include "backends/cuda/codegen/device_kernel.h"
#include "backends/cuda/codegen/loops.h"
#include "backends/cuda/vendor/cublas.h"

namespace rote::cuda {
namespace {

using Form = BatchedGemm::Form;

TensorSpec contiguous(const TensorSpec& spec) { return contiguous_as(spec, spec.dtype()); }

// The spec of `operand` expanded to the broadcast batch shape, with one matrix for each GEMM.
TensorSpec expand_batch(const TensorSpec& operand, const TensorSpec& other) {
  if (operand.rank() <= 2) return operand;
  Dims sizes(operand.sizes());
  while (std::ssize(sizes) < other.rank()) sizes.insert(0, 1);
  for (Index axis = -other.rank(); axis < -2; ++axis) {
    Index& size = sizes[sizes.size() + axis];
    size = std::max(size, other.size(axis));
  }
  return {operand.dtype(), operand.device(), sizes};
}

bool is_blas_a(const BatchedGemm& p) {
  return is_blas_matrix(p.m, p.k, p.a_row_stride, p.a_col_stride);
}
bool is_blas_b(const BatchedGemm& p) {
  return is_blas_matrix(p.k, p.n, p.b_row_stride, p.b_col_stride);
}

// The tiled kernel is a single launch, which has less host overhead than a cuBLASLt call.
bool prefers_tiled_kernel(const BatchedGemm& p, Dtype dtype) {
  constexpr Index kMaxDepth = 1024;
  const double max_terms = dtype == kFloat32 ? 0x1p26 : 0x1p23;
  const auto padded = [](Index size, Index step) {
    return static_cast<double>(ceil_div(size, step) * step);
  };
  return p.k <= kMaxDepth && padded(p.batch.steps(), 1) * padded(p.m, gpu::kTile) *
                                     padded(p.n, gpu::kTile) * padded(p.k, 64) <=
                                 max_terms;
}

// A GEMM's float32 sums drift with k. Long products with a vector, or with few results, are bound
// by memory anyway, and run on the reduction kernel, which accumulates in float64.
Launch prepare_long_products(KernelSetup& setup, Form form) {
  constexpr Index kMinDepth = 1 << 16;
  constexpr Index kMaxResults = 64;
  const BatchedGemm p(setup, setup.input(0), setup.input(1), form);
  if (p.k < kMinDepth || (std::min(p.m, p.n) > 1 && p.m * p.n > kMaxResults)) return {};
  Dims sizes = {p.m, p.n, p.k};
  Dims strides[] = {{p.a_row_stride, 0, p.a_col_stride}, {0, p.b_col_stride, p.b_row_stride}};
  for (std::size_t level = 0; level < p.batch.depth(); ++level) {
    sizes.insert(0, p.batch[level].size);
    for (const std::size_t i : {0, 1}) strides[i].insert(0, p.batch[level].strides[i]);
  }
  for (const std::size_t i : {0, 1}) setup.read_as(i, setup.input(i));
  LaunchSequence steps(setup);
  const Dtype compute = compute_dtype(setup.output().dtype());
  const BufferRef sums =
      p.has_bias ? steps.temporary(compute, setup.output().sizes()) : steps.output();
  add_reduction(
      steps, Reducer::sum(compute), {"mul_formula"}, sizes,
      sums.viewed(ReduceAttrs{{-1}}.kept_sizes(sizes)),
      {steps.input(0).viewed(sizes, strides[0]), steps.input(1).viewed(sizes, strides[1])});
  if (p.has_bias) add_map(steps, {"add_formula"}, compute, steps.output(), {sums, steps.input(2)});
  return steps.finish();
}

Launch prepare_cublas(KernelSetup& setup, Form form) {
  TensorSpec a = setup.input(0);
  TensorSpec b = setup.input(1);
  if (a.numel() == 0 || b.numel() == 0) return {};
  BatchedGemm p(setup, a, b, form);
  if (prefers_tiled_kernel(p, a.dtype())) return {};
  // If `b` is a single matrix, a contiguous batch of `a` folds into one GEMM with more rows.
  if (!is_blas_a(p) || (b.rank() <= 2 && p.batch.depth() > 0)) a = contiguous(a);
  if (!is_blas_b(p)) b = contiguous(b);
  if (const std::size_t depth = BatchedGemm(setup, a, b, form).batch.depth(); depth > 1) {
    // The tiled kernel takes two batch loops without a copy.
    constexpr Index kSlackElements = 1 << 24;
    const Index max_elements =
        8 * (a.numel() + b.numel() + setup.output().numel()) + kSlackElements;
    std::tie(a, b) = std::pair(expand_batch(a, b), expand_batch(b, a));
    if (depth == 2 && a.numel() + b.numel() > max_elements) return {};
  }
  p = BatchedGemm(setup, a, b, form);
  if (!is_blas_a(p) || !is_blas_b(p) || std::max({p.m, p.n, p.batch.steps()}) > INT32_MAX)
    return {};
  setup.read_as(0, a);
  setup.read_as(1, b);
  // The epilogue is known to fail on a bias that is not aligned.
  if (setup.input_alignment(2) < KernelSetup::kFullAlignment) setup.require_alignment();
  LaunchSequence steps(setup);
  return add_cublas_gemm(steps, p) ? steps.finish() : Launch();
}

Launch prepare_tiles(KernelSetup& setup, Form form) {
  TensorSpec a = setup.input(0);
  TensorSpec b = setup.input(1);
  if (BatchedGemm(setup, a, b, form).batch.depth() > 2)
    std::tie(a, b) = std::pair(expand_batch(a, b), expand_batch(b, a));
  setup.read_as(0, a);
  setup.read_as(1, b);
  const BatchedGemm p(setup, a, b, form);
  gpu::GemmShape shape = {.a = {p.m, p.a_row_stride, p.a_col_stride, {}},
                          .b = {p.n, p.b_col_stride, p.b_row_stride, {}},
                          .depth = p.k,
                          .row_tiles = static_cast<unsigned>(ceil_div(p.m, gpu::kTile)),
                          .col_tiles = static_cast<unsigned>(ceil_div(p.n, gpu::kTile)),
                          .inner_batch = 1,
                          .adds = p.adds};
  for (std::size_t level = 0; level < p.batch.depth(); ++level) {
    shape.a.batch_strides[level] = p.batch[level].strides[0];
    shape.b.batch_strides[level] = p.batch[level].strides[1];
  }
  if (p.batch.depth() > 0) shape.inner_batch = static_cast<unsigned>(p.batch[0].size);
  const std::string type = formatted("TiledGemm<{}, {}, {}, {}>", type_name(a.dtype()),
                                     type_name(compute_dtype(a.dtype())),
                                     type_name(setup.output().dtype()), index_type(p.k));
  return [kernel = DeviceKernel<gpu::GemmShape, gpu::GemmArgs>(setup.device(),
                                                               {{"linalg/matmul.h"}, type}),
          blocks = p.batch.steps() * ceil_div(p.m, gpu::kTile) * ceil_div(p.n, gpu::kTile),
          shape](const KernelArgs& args) {
    kernel(blocks, shape, {args.out<void>(), args.in<void>(0), args.in<void>(1), args.in<void>(2)});
  };
}

[[maybe_unused]] const bool kAttached = [] {
  for (const auto& [op, form] : BatchedGemm::kOps) {
    attach(op, {.name = "tiles",
                .dtypes = form == Form::Matmul ? kAllDtypes : kFloatingDtypes,
                .prepare = [form](KernelSetup& setup) { return prepare_tiles(setup, form); },
                .handles_add = true,
                .priority = kGeneralPriority});
    attach(op,
           {.name = "reduce",
            .dtypes = kFloatingDtypes,
            .prepare = [form](KernelSetup& setup) { return prepare_long_products(setup, form); },
            .priority = kSpecialPriority + 1});
    attach(op, {.name = "cublaslt",
                .dtypes = kFloatingDtypes,
                .prepare = [form](KernelSetup& setup) { return prepare_cublas(setup, form); },
                .handles_add = true,
                .priority = kSpecialPriority});
  }
  return true;
}();

}  // namespace
}  // namespace rote::cuda
