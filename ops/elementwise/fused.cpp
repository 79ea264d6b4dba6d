// The op that runs a Program.
#include "ops/elementwise/program.h"
#include "ops/helpers.h"
#include "rote/amp.h"

namespace rote::detail {
namespace {

Program parse_program(AttrsRef attrs) { return Program::parse(attrs.as<FusedAttrs>().program); }

Arguments make_numbered_arguments(const char* name, std::size_t count, const char* doc) {
  Arguments arguments;
  while (arguments.size() < count)
    arguments.push_back({formatted("{}{}", name, arguments.size()), doc});
  return arguments;
}

// The default attributes have no program, and describe one input and one output.
template <class Count>
ArgumentRule make_argument_rule(const char* name, const char* doc, Count count) {
  return [=](AttrsRef attrs) {
    return make_numbered_arguments(
        name, attrs.as<FusedAttrs>().program.empty() ? 1 : count(parse_program(attrs)), doc);
  };
}

void infer_fused_shape(const ShapeInference& shapes) {
  const auto& attrs = shapes.attrs<FusedAttrs>();
  const Op* reduction = parse_program(attrs).reduction;
  if (reduction == nullptr) {
    broadcast_shapes(shapes);
    for (std::size_t o = 1; o < shapes.output_count(); ++o)
      unify(shapes.output(), shapes.output(o));
    return;
  }
  InferenceState<PartialShape> reduced = {{PartialShape()}, {*shapes.output()}};
  std::vector<ShapeSlot> inputs;
  inputs.reserve(shapes.input_count());
  for (std::size_t i = 0; i < shapes.input_count(); ++i) inputs.push_back(shapes.input(i));
  unify_broadcast(inputs, ShapeSlot(reduced.inputs[0], 0, true));
  const ReduceAttrs over = attrs.reduction();
  (*reduction->find(kShapeRule))(ShapeInference(reduced, OperandKind::Dimensioned, over));
  shapes.output().set(reduced.outputs[0]);
}

// Returns all values of the program, computed with one call per instruction.
std::vector<Tensor> evaluate(const Program& program, std::vector<Tensor> values) {
  for (const auto& [op, dtype, operands] : program.instructions) {
    SmallVector<Operand, 5> inputs;
    for (const std::size_t operand : operands) inputs.push_back(values[operand]);
    values.push_back(call(*op, inputs).to(dtype));
  }
  return values;
}

void differentiate_program(const Backward& b) {
  const auto& attrs = b.attrs<FusedAttrs>();
  const Program program = parse_program(attrs);
  const AutocastGuard off(std::nullopt);
  differentiate_decomposition(b, program.inputs, [&](TensorList inputs) {
    const std::vector<Tensor> values = evaluate(program, inputs.vec());
    DecomposedOutputs outputs;
    for (const std::size_t value : program.outputs) outputs.push_back(values[value]);
    if (program.reduction != nullptr)
      outputs[0] = call(*program.reduction, {outputs[0]}, attrs.reduction());
    return outputs;
  });
}

[[maybe_unused]] const Op& kFused =
    define_op(
        "fused",
        "Runs element-wise formulas, and perhaps a reduction, in one pass. `capture` writes its "
        "program.")
        .inputs_from(make_argument_rule("x", "A tensor or a number; the inputs broadcast.",
                                        [](const Program& program) { return program.inputs; }))
        .outputs_from(
            make_argument_rule("y", "A value that the program returns.",
                               [](const Program& program) { return program.outputs.size(); }))
        .attribute(&FusedAttrs::program, "program",
                   "Such as 'float32 2; mul float32 0 1; tanh float32 2; return 3; reduce sum'.",
                   {.required = true})
        .attribute(&FusedAttrs::dim, "dim", "The dimensions to reduce; none means all.",
                   {.affects = Affects::Plan})
        .attribute(&FusedAttrs::keepdim, "keepdim", "Keeps them, at size 1.",
                   {.affects = Affects::Plan})
        .shape(infer_fused_shape)
        .dtype([](const TypeInference& types) {
          const Program program = parse_program(types.attrs<FusedAttrs>());
          for (std::size_t o = 0; o < program.outputs.size(); ++o)
            types.output(o).set(program.dtype_of(program.outputs[o]));
        })
        .layout([](const LayoutQuery& query) {
          return parse_program(query.attrs).reduction != nullptr ? dense_strides(query.sizes)
                                                                 : elementwise_layout(query);
        })
        .gradient({Saved::all_inputs()}, differentiate_program);

}  // namespace
}  // namespace rote::detail
