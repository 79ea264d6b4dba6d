// Generic checks for every function, including composites of several ops.
#include "tests/support/calls.h"

#include <rote/extend.h>

using namespace rote;
using namespace rote::test;

namespace {

void for_each_call(const std::function<void(const compat::Call&)>& check) {
  for (const compat::Call& call : compat::all_calls()) {
    INFO(call.name);
    check(call);
  }
}

}  // namespace

TEST_CASE("functions have correct first and second derivatives") {
  for_each_call([](const compat::Call& call) {
    const auto function = [&](const Tensors& x) { return run_seeded(call, x); };
    const Tensors operands = make_call_operands(call, kTiny, kFloat64);
    for (const Tensor& operand : operands) operand.requires_grad_(operand.is_floating_point());
    REQUIRE(function(operands).requires_grad() == is_differentiable(call));
    if (!is_differentiable(call)) return;
    check_gradients(function, operands);
    check_second_derivatives(function, operands);
  });
}

TEST_CASE("functions agree across layouts and precisions, and do not mutate their operands") {
  Random random(1);
  for_each_call([&](const compat::Call& call) {
    const Tensors operands = make_call_operands(call, {9, 34, 2, 4, 7, 4}, kFloat64);
    const Tensor expected = run_seeded(call, operands);
    Tensors strided;
    for (const Tensor& operand : operands) strided.push_back(random.make_noncontiguous(operand));
    const Tensor actual = run_seeded(call, strided);
    for (std::size_t i = 0; i < operands.size(); ++i) CHECK_SAME(strided[i], operands[i]);
    if (call.is_random) return;
    CHECK_CLOSE(actual, expected, 1e-12);
    CHECK_CLOSE(call.run(make_call_operands(call, {9, 34, 2, 4, 7, 4}, kFloat32)), expected, 2e-5);
  });
}

TEST_CASE("functions preserve 16-bit float dtypes") {
  for_each_call([](const compat::Call& call) {
    for (const Dtype dtype : {kFloat16, kBFloat16}) {
      const Tensors narrow = make_call_operands(call, kTiny, dtype);
      Tensors wide;
      for (const Tensor& operand : narrow)
        wide.push_back(operand.is_floating_point() ? operand.to(kFloat64) : operand);
      const Tensor actual = call.run(narrow);
      const Tensor expected = call.run(wide);
      CHECK(actual.dtype() == (expected.dtype() == kFloat64 ? dtype : expected.dtype()));
      if (!call.is_random) CHECK_CLOSE(actual, expected, dtype == kFloat16 ? 3e-3 : 2.4e-2);
    }
  });
}

TEST_CASE("on an empty batch, functions return a defined result or throw") {
  for_each_call([](const compat::Call& call) {
    Tensors operands = make_call_operands(call, kTiny, kFloat32);
    for (Tensor& operand : operands) {
      if (operand.size(0) == operands.back().size(0) || &operand == operands.data())
        operand = operand.narrow(0, 0, 0);
    }
    Tensors results;
    const auto run_on_poisoned_pool = [&](double poison_value) {
      for (Index count = 1; count < 2000; count *= 2) full(count, poison_value);
      return capture_error_message([&] { results.push_back(run_seeded(call, operands).clone()); });
    };
    CHECK(run_on_poisoned_pool(3) == run_on_poisoned_pool(-7));
    if (results.size() == 2) CHECK_SAME(results[0], results[1]);
  });
}
