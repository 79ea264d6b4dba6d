#include "ops/elementwise/program.h"

#include <algorithm>
#include <charconv>

#include "ops/helpers.h"

namespace rote {
namespace {

using Line = std::vector<std::string>;

std::vector<Line> tokenize_lines(const std::string& text) {
  std::vector<Line> lines(1);
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = std::min(text.find_first_of(" ;", at), text.size());
    if (end > at) lines.back().push_back(text.substr(at, end - at));
    if (end < text.size() && text[end] == ';') lines.emplace_back();
    at = end + 1;
  }
  return lines;
}

Dtype parse_dtype(const std::string& name) {
  for (const Dtype dtype : {kFloat32, kFloat64, kFloat16, kBFloat16, kBool}) {
    if (name == to_string(dtype)) return dtype;
  }
  fail("program: expected bool or a floating-point dtype, got '{}'", name);
}

std::size_t parse_index(const std::string& token, std::size_t minimum, std::size_t end) {
  std::size_t number = 0;
  const auto [rest, error] = std::from_chars(token.data(), token.data() + token.size(), number);
  if (error != std::errc() || *rest != '\0' || number < minimum || number >= end)
    fail("program: expected an integer in [{}, {}), got '{}'", minimum, end, token);
  return number;
}

Program::Instruction parse_instruction(const Line& line, const Program& program) {
  Program::Instruction instruction = {&find_op(line[0]), parse_dtype(line[1]), {}};
  for (const std::string& token : ArrayRef<std::string>(line).slice(2))
    instruction.operands.push_back(
        parse_index(token, 0, program.inputs + program.instructions.size()));
  const FormulaTraits* traits = instruction.op->find(formula_table());
  if (traits == nullptr || traits->is_integral || traits->arity != instruction.operands.size() ||
      (traits->compares ? instruction.dtype != kBool
                        : get_opmath_dtype(instruction.dtype) != program.compute))
    fail("program: unsupported instruction {} with {} operands and dtype {}", line[0],
         line.size() - 2, line[1]);
  return instruction;
}

}  // namespace

OpTable<FormulaTraits> formula_table() {
  static const OpTable<FormulaTraits> table("formula");
  return table;
}

bool Program::can_reduce_with(const Op& op) {
  constexpr std::string_view kNames[] = {"sum", "mean", "prod", "amax", "amin"};
  return std::ranges::contains(kNames, op.name());
}

std::string Program::text() const {
  std::string text = formatted("{} {}", compute, inputs);
  for (const auto& [op, dtype, operands] : instructions) {
    text += formatted("; {} {}", op->name(), dtype);
    for (const std::size_t operand : operands) text += formatted(" {}", operand);
  }
  text += "; return";
  for (const std::size_t output : outputs) text += formatted(" {}", output);
  return reduction != nullptr ? text + "; reduce " + reduction->name() : text;
}

Program Program::parse(const std::string& text) {
  std::vector<Line> lines = tokenize_lines(text);
  Program program;
  if (lines.back().size() == 2 && lines.back()[0] == "reduce") {
    program.reduction = &find_op(lines.back()[1]);
    lines.pop_back();
  }
  if (lines.size() < 3 || lines.size() > kMaxInstructions + 2 || lines[0].size() != 2 ||
      std::ranges::any_of(lines, [](const Line& line) { return line.size() < 2; }) ||
      lines.back()[0] != "return")
    fail(
        "program must have the form 'float32 2; mul float32 0 1; return 2', with 1 to {} "
        "instructions",
        kMaxInstructions);
  program.compute = get_opmath_dtype(parse_dtype(lines[0][0]));
  if (program.compute == kBool) fail("program: the compute dtype must be floating-point, got bool");
  program.inputs = parse_index(lines[0][1], 1, kMaxOperands);
  for (const Line& line : ArrayRef<Line>(lines).slice(1, lines.size() - 2))
    program.instructions.push_back(parse_instruction(line, program));
  for (const std::string& token : ArrayRef<std::string>(lines.back()).slice(1)) {
    const std::size_t value =
        parse_index(token, program.inputs, program.inputs + program.instructions.size());
    if (std::ranges::contains(program.outputs, value))
      fail("program: value {} is returned twice", value);
    program.outputs.push_back(value);
  }
  if (program.reduction != nullptr &&
      (!can_reduce_with(*program.reduction) || program.outputs.size() > 1 ||
       program.dtype_of(program.outputs[0]) == kBool))
    fail(
        "program: the reduction must be sum, mean, prod, amax or amin of one floating-point "
        "output, got {} of {} outputs",
        program.reduction->name(), program.outputs.size());
  return program;
}

Dims fused_sizes(const KernelSetup& setup) {
  Dims sizes;
  std::size_t tensors = setup.output_count();
  for (std::size_t i = 0; i < setup.input_count(); ++i) {
    const TensorSpec& input = setup.input(i);
    tensors += input.is_wrapped_scalar() ? 0 : 1;
    broadcast_with(sizes, input.sizes());
  }
  if (tensors > Program::kMaxTensors ||
      setup.input_count() + setup.output_count() > Program::kMaxOperands)
    fail("takes at most {} tensor inputs and outputs, or {} including scalars, got {} and {}",
         Program::kMaxTensors, Program::kMaxOperands, tensors,
         setup.input_count() + setup.output_count());
  return sizes;
}

}  // namespace rote
