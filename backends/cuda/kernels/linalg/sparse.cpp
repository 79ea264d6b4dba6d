// Sparse matmuls. Unlike cuSPARSE's, these kernels check their indices and are bitwise
// deterministic.
#include "backends/cuda/codegen/slices.h"
#include "backends/cuda/runtime/device_assert.h"
#include "base/fail.h"

namespace rote::cuda {
namespace {

void attach_sparse_matmul(std::string_view op, std::string_view body,
                          gpu::Slices (*get_slices)(const KernelSetup&)) {
  attach(op, "by entries", kAllDtypes, [=](KernelSetup& setup) {
    const Dtype dtype = read_sparse_operands(setup);
    LaunchSequence steps(setup);
    add_for_each_index(
        steps, "linalg/sparse.h", formatted("{}<{}>", body, type_name(dtype)), get_slices(setup),
        {steps.output(), steps.input(0), steps.input(1), steps.input(2), steps.input(3)},
        get_assert_buffer(setup.device(), op, kIndexErrorFormat));
    return steps.finish();
  });
}

[[maybe_unused]] const bool kAttached = [] {
  attach_sparse_matmul("weighted_rows", "WeightedRows", [](const KernelSetup& setup) {
    return gpu::Slices{.outer = 1,
                       .size = setup.input(0).size(0),
                       .inner = setup.output().size(1),
                       .count = setup.output().size(0),
                       .other_size = setup.input(3).numel()};
  });
  attach_sparse_matmul("sampled_products", "SampledProducts", [](const KernelSetup& setup) {
    return gpu::Slices{.outer = 1,
                       .size = setup.input(0).size(0),
                       .inner = 1,
                       .count = setup.output().numel(),
                       .other_size = setup.input(1).size(0),
                       .width = setup.input(0).size(1)};
  });
  return true;
}();

}  // namespace
}  // namespace rote::cuda
