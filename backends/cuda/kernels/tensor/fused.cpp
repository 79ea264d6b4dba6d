// Lowers a fused program to a formula for the generic element-wise and reduction kernels.
#include "backends/cuda/kernels/tensor/fused.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/loops.h"
#include "backends/cuda/device/arguments.h"
#include "base/fail.h"
#include "ops/elementwise/program.h"

namespace rote::cuda {
namespace {

static_assert(Program::kMaxTensors <= gpu::kMaxOperands && Program::kMaxOperands <= gpu::kMaxSlots);

// `order` lists the program's inputs in the kernel's operand order.
Formula make_formula(const Program& program, const std::vector<std::size_t>& order) {
  std::string name = formatted("Program<{}", program.inputs);
  const auto add = [&](std::string_view formula, Dtype dtype, ArrayRef<std::size_t> operands) {
    name += formatted(", Instruction<{}, {}, {}>", formula, type_name(dtype),
                      joined(operands, [&](std::size_t value) {
                        return std::to_string(value < program.inputs
                                                  ? std::ranges::find(order, value) - order.begin()
                                                  : value);
                      }));
  };
  for (const auto& [op, dtype, operands] : program.instructions)
    add(get_formula_names().at(op->name()), dtype == kBool ? program.compute : dtype, operands);
  for (const std::size_t output : program.outputs) add(kIdentity.name, program.compute, output);
  return {name + ">", "fused.h", static_cast<int>(program.outputs.size())};
}

Launch prepare_fused(KernelSetup& setup) {
  const auto& attrs = setup.attrs<FusedAttrs>();
  const Program program = Program::parse(attrs.program);
  const Dims sizes = fused_sizes(setup);
  setup.take_as_given();
  // The largest input comes first, since the kernels follow its layout, and host scalars come last.
  std::vector<std::size_t> order(program.inputs);
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) {
    return setup.input(i).device().is_cpu() ? -1 : setup.input(i).numel();
  });
  LaunchSequence steps(setup);
  std::vector<BufferRef> arrays;
  for (std::size_t o = 1; o < setup.output_count(); ++o) arrays.push_back(steps.output(o));
  for (const std::size_t i : order) arrays.push_back(steps.input(i));
  if (program.reduction == nullptr) {
    add_map(steps, make_formula(program, order), program.compute, steps.output(), arrays);
    return steps.finish();
  }
  const Dims kept = attrs.reduction().kept_sizes(sizes);
  const auto count = static_cast<double>(attrs.reduction().count(sizes));
  const std::string& reduction = program.reduction->name();
  add_reduction(steps,
                Reducer::fold(get_formula_names().at(reduction), program.compute,
                              reduction == "mean" ? count : 1),
                make_formula(program, order), sizes,
                steps.output(0, contiguous_as(setup.output(), setup.output().dtype())).viewed(kept),
                arrays);
  return steps.finish();
}

[[maybe_unused]] const bool kAttached = (attach("fused", "map", kAllDtypes, prepare_fused), true);

}  // namespace

std::map<std::string, std::string>& get_formula_names() {
  static auto* const names = new std::map<std::string, std::string>;
  return *names;
}

}  // namespace rote::cuda
