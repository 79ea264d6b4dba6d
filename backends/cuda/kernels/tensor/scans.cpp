// cumsum and cumprod. CUB's scan would add floats in a nondeterministic order.
#include "backends/cuda/codegen/slices.h"
#include "base/fail.h"

namespace rote::cuda {
namespace {

// If there are too few lines to fill a GPU, they are split into chunks, whose totals are scanned
// recursively.
void add_scan(LaunchSequence& steps, std::string_view formula, gpu::Slices lines,
              const BufferRef& out, const BufferRef& input) {
  constexpr Index kThreadsToFillGpu = 1 << 15;
  const bool by_warps = lines.inner == 1 && lines.size >= gpu::kWarp;
  const Index chunk = by_warps ? 1024 : 32;
  const Index threads_across = by_warps ? gpu::kWarp : lines.inner;
  lines.count = lines.outer * threads_across < kThreadsToFillGpu ? ceil_div(lines.size, chunk) : 1;
  const Dtype total = is_floating_point(out.spec.dtype()) ? kFloat64 : kInt64;
  const auto add_pass = [&](bool only_totals, ArrayRef<BufferRef> arrays) {
    add_for_each_index(steps, "tensor/scans.h",
                       formatted("{}<{}, {}, {}, {}, {}>", by_warps ? "WarpScan" : "Scan", formula,
                                 type_name(total), type_name(arrays[0].spec.dtype()),
                                 type_name(input.spec.dtype()), only_totals),
                       {lines.outer, lines.size, threads_across, lines.count}, arrays);
  };
  BufferRef totals;
  if (lines.count > 1) {
    totals = steps.temporary(total, count_indices(lines));
    add_pass(true, {totals, input});
    add_scan(steps, formula, {lines.outer, lines.count, lines.inner, 0}, totals, totals);
  }
  add_pass(false, {out, input, totals});
}

void attach_scan(std::string_view op, std::string_view formula) {
  attach(op, "chunks", kAllDtypes, [=](KernelSetup& setup) {
    LaunchSequence steps(setup);
    add_scan(steps, formula, make_slices(setup.input(0), setup.attrs<ScanAttrs>().dim, 0),
             steps.output(), steps.input(0));
    return steps.finish();
  });
}

Launch prepare_true_positions(KernelSetup& setup) {
  LaunchSequence steps(setup);
  const gpu::Slices line = {1, setup.input(0).numel(), 1, setup.output().numel()};
  const BufferRef counts = steps.temporary(kInt64, line.size);
  add_scan(steps, "add_formula", line, counts, steps.input(0));
  add_for_each_index(steps, "tensor/sorting.h", "TruePositions", line, {steps.output(), counts});
  return steps.finish();
}

[[maybe_unused]] const bool kAttached = [] {
  attach_scan("cumsum", "add_formula");
  attach_scan("cumprod", "mul_formula");
  attach("true_positions", "scan and search", kAllDtypes, prepare_true_positions);
  return true;
}();

}  // namespace
}  // namespace rote::cuda
