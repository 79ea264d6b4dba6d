// Every op and composite against float64, at large, tiny and offset values.
#include <algorithm>
#include <format>
#include <ranges>

#include "composite_calls.h"
#include "tests/support/op_samples.h"

using namespace rote;
using namespace rote::test;

namespace {

constexpr double kFloat32Epsilon = 0x1p-23;
constexpr compat::Extents kExtents = {5, 18, 2, 4, 4, 3};

using Function = std::function<Tensor(const Tensors&)>;

/// Maps each floating-point input x, or only the first, to x * scale + offset.
struct ValueRange {
  std::string name;
  double scale = 1;
  double offset = 0;
  bool is_for_all_inputs = true;
};

// Squares of the large and tiny values are outside the dtype's range.
std::vector<ValueRange> get_value_ranges(Dtype dtype) {
  const double large = dtype == kFloat16 ? 0x1p13 : 0x1p80;
  return {{"ordinary"},
          {"large", large},
          {"large first input", large, 0, false},
          {"tiny", 1 / large},
          {"tiny first input", 1 / large, 0, false},
          {"offset", 1, dtype == kFloat32 ? 1000.0 : 30.0},
          {"negative offset", 1, -20, false}};
}

bool is_real(const Tensor& tensor) { return tensor.defined() && tensor.is_floating_point(); }

Tensors transform_inputs(Tensors inputs, const std::function<Tensor(const Tensor&)>& transform) {
  for (Tensor& input : inputs) input = is_real(input) ? transform(input.detach()) : input;
  return inputs;
}

double get_max_finite_magnitude(const Values& values) {
  double magnitude = 0;
  for (const double value : values)
    magnitude = std::isfinite(value) ? std::max(magnitude, std::abs(value)) : magnitude;
  return magnitude;
}

// Returns the output, followed by the gradients of the first `differentiable_count` inputs. The
// output's gradient is exact in every dtype.
std::vector<Values> evaluate(const Function& function, const Tensors& inputs,
                             std::size_t differentiable_count) {
  Tensors leaves;
  for (const Tensor& input : inputs | std::views::take(differentiable_count)) {
    if (is_real(input)) leaves.push_back(input.requires_grad_());
  }
  const Tensor output = function(inputs);
  std::vector<Values> results = {get_values(output)};
  if (!output.requires_grad()) return results;
  const Tensor output_grad =
      Random(3).integers(output.sizes().vec(), 1, 16).to(output.dtype()) / 16;
  for (const Tensor& grad : autograd::grad(output, leaves, output_grad, false, false, true))
    results.push_back(grad.defined() ? get_values(grad) : Values());
  return results;
}

// For each result, how far it moves when the inputs change by a relative `epsilon`. A backward
// stable algorithm has an error of that order, however ill-conditioned the problem is.
std::vector<Values> estimate_sensitivities(const Function& function, const Tensors& inputs,
                                           std::size_t differentiable_count,
                                           const std::vector<Values>& expected, double epsilon) {
  std::vector<Values> sensitivities;
  sensitivities.reserve(expected.size());
  for (const Values& values : expected) sensitivities.emplace_back(values.size());
  Random random(4);
  const auto perturb = [&](const Tensor& x) {
    return x * (1 + epsilon * random.uniform(x.sizes().vec()));
  };
  for (int trial = 0; trial < 4; ++trial) {
    const std::vector<Values> results =
        evaluate(function, transform_inputs(inputs, perturb), differentiable_count);
    for (std::size_t r = 0; r < expected.size(); ++r) {
      for (std::size_t i = 0; i < expected[r].size(); ++i) {
        const double change = std::abs(results[r][i] - expected[r][i]);
        sensitivities[r][i] = std::isnan(change) ? HUGE_VAL : std::max(sensitivities[r][i], change);
      }
    }
  }
  return sensitivities;
}

// An output may have the error of a float32 computation, and of one rounding to `dtype`. Gradients
// are checked in float32, since those of 16-bit tensors start from rounded outputs.
std::string describe_excess_error(const Function& function, const Tensors& inputs, Dtype dtype,
                                  std::size_t differentiable_count) {
  if (dtype != kFloat32) differentiable_count = 0;
  const Tensors wide = transform_inputs(inputs, [](const Tensor& x) { return x.to(kFloat64); });
  std::vector<Values> expected;
  try {
    expected = evaluate(function, wide, differentiable_count);
  } catch (const Error& error) {
    return std::string_view(error.what()).contains("must be in [0, 1]") ? "" : error.what();
  }
  const std::vector<Values> sensitivities =
      estimate_sensitivities(function, wide, differentiable_count, expected, kFloat32Epsilon);
  const std::vector<Values> actual = evaluate(function, inputs, differentiable_count);

  const double rounding_error = dtype == kFloat16 ? 0x1p-11 : dtype == kBFloat16 ? 0x1p-8 : 0;
  const double underflow_error = dtype == kFloat16 ? 0x1p-25 : 0x1p-126;
  const double max_finite = get_traits(dtype).get_max_finite();
  const auto is_in_range = [&](double value) { return std::abs(value) <= max_finite; };
  // A gradient is of the order of the output over the input, even where its terms cancel.
  Values gradient_scales = {0};
  for (const Tensor& input : wide) {
    if (!is_real(input)) continue;
    gradient_scales.push_back(get_max_finite_magnitude(expected[0]) /
                              std::max(get_max_finite_magnitude(get_values(input)), 1.0));
  }
  for (std::size_t r = 0; r < expected.size(); ++r) {
    if (r > 0 && !std::ranges::all_of(expected[0], is_in_range)) break;
    const double scale = std::max(get_max_finite_magnitude(expected[r]), gradient_scales[r]);
    for (std::size_t i = 0; i < expected[r].size(); ++i) {
      const double tolerance =
          (r == 0 ? 16 : 64) * (sensitivities[r][i] + kFloat32Epsilon * scale) +
          rounding_error * std::abs(expected[r][i]) + underflow_error;
      if (!is_in_range(std::abs(expected[r][i]) + tolerance) ||
          std::abs(actual.at(r).at(i) - expected[r][i]) <= tolerance)
        continue;
      return std::format("element {} of result {} is {}, but {} +- {:.2} is expected", i, r,
                         actual[r][i], expected[r][i], tolerance);
    }
  }
  return "";
}

// Whether a sum of products of inputs, such as an attention score, is itself outside float32's
// range.
bool has_unrepresentable_terms(const std::string& name, const ValueRange& range, Dtype dtype) {
  if (dtype == kFloat16 || range.scale == 1) return false;
  if (name == "prod") return true;
  return range.is_for_all_inputs && (name.contains("attention") || name == "recurrence" ||
                                     name == "addcdiv" || name == "nll_loss-weighted");
}

void check_value_ranges(const std::string& name, const Function& function, const Tensors& inputs,
                        std::size_t differentiable_count) {
  for (const Dtype dtype : {kFloat32, kFloat16, kBFloat16}) {
    for (const ValueRange& range : get_value_ranges(dtype)) {
      if (has_unrepresentable_terms(name, range, dtype)) continue;
      bool is_first = true;
      const Tensors moved = transform_inputs(inputs, [&](const Tensor& x) {
        const bool moves = std::exchange(is_first, false) || range.is_for_all_inputs;
        return (moves ? x * range.scale + range.offset : x.clone()).to(dtype);
      });
      if (is_first) return;
      const std::string error = describe_excess_error(function, moved, dtype, differentiable_count);
      CHECK_MESSAGE(error.empty(), name, ", ", dtype, ", ", range.name, ": ", error);
    }
  }
}

class FunctionRecorder : public DispatchMode {
 public:
  Value run_function(const FunctionCall& call, const std::function<Value()>& redispatch) override {
    names.insert(call.schema.name);
    return redispatch();
  }

  std::set<std::string> names;
};

}  // namespace

TEST_CASE("ops match float64 at large, tiny and offset values") {
  for_each_op_sample(2, 1, [](const OpTestCase& test_case) {
    check_value_ranges(
        test_case.op_info.op, [&](const Tensors& x) { return test_case.run(x); },
        test_case.sample.inputs, test_case.op_info.differentiable_inputs);
  });
}

TEST_CASE("functions match float64 at large, tiny and offset values") {
  for (const compat::Call& call : get_all_calls()) {
    // The calls of prod and cumprod have 16-bit intermediates of their own.
    if (call.is_random || call.name.ends_with("prod") || !is_selected(call.name)) continue;
    check_value_ranges(call.name, call.run, make_call_operands(call, kExtents, kFloat64),
                       call.operands.size());
  }
}

TEST_CASE("every function that does arithmetic has a sample call") {
  FunctionRecorder recorder;
  for (const compat::Call& call : get_all_calls()) {
    const Tensors operands = make_call_operands(call, kExtents, kFloat32);
    const DispatchModeGuard guard(recorder);
    call.run(operands);
  }
  Index function_count = 0;
  for (const FunctionSchema& function : all_functions()) {
    const auto is_in_section = [&](const char* title) {
      return function.section.starts_with(title);
    };
    if (std::ranges::none_of(
            std::array{"Element-wise, with", "Reductions", "Scans", "Matrix", "Layers", "Losses"},
            is_in_section))
      continue;
    ++function_count;
    CHECK_MESSAGE(recorder.names.contains(function.name), function.name);
  }
  CHECK(function_count > 100);
}

TEST_CASE("an element-wise result does not depend on the neighbouring elements") {
  constexpr Index kCount = 512;
  Random random(5);
  const auto sample_values = [&](double max_exponent) {
    return random.uniform({kCount}) * random.uniform({kCount}, -3, max_exponent).exp2();
  };
  for (const OpInfo& op_info : get_elementwise_op_infos()) {
    const Sample sample = op_info.sample_inputs(random, 1);
    if (!std::ranges::all_of(sample.inputs, is_real)) continue;
    for (const Dtype dtype : {kFloat32, kFloat64}) {
      for (const double max_exponent : {1, 5, 14, 24}) {
        Tensors inputs(sample.inputs.size());
        for (Tensor& input : inputs) input = sample_values(max_exponent).to(dtype);
        const auto run_beside = [&](double neighbour) {
          Tensors interleaved;
          for (const Tensor& input : inputs)
            interleaved.push_back(stack({input, full_like(input, neighbour)}, 1));
          return call(op_info.op, interleaved, sample.attributes)[0].select(1, 0).contiguous();
        };
        const auto get_bytes = [](const Tensor& result) {
          return std::string(static_cast<const char*>(result.data_ptr()),
                             result.numel() * result.element_size());
        };
        const std::string expected = get_bytes(run_beside(0.25).nan_to_num());
        for (const double neighbour : {0.0, 2.0, -50.0, 1e3, 1e5, 1e30, HUGE_VAL, double{NAN}}) {
          const bool has_equal_bits = get_bytes(run_beside(neighbour).nan_to_num()) == expected;
          CHECK_MESSAGE(has_equal_bits, op_info.op, ", ", dtype, ", beside ", neighbour);
        }
      }
    }
  }
}
