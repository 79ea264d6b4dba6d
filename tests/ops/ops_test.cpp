// Generic checks for every OpInfo.
#include <algorithm>
#include <set>

#include "tests/support/op_samples.h"

using namespace rote;
using namespace rote::test;

namespace {

// Initialized before any test defines its own op.
const std::vector<const Op*> kBuiltInOps = get_primitive_ops();

void check_value(const OpTestCase& test_case, Dtype dtype, double tolerance) {
  INFO("in ", dtype);
  const Tensors inputs = test_case.make_noncontiguous(test_case.inputs_as(dtype));
  const Tensor expected = test_case.expected(inputs);
  CHECK_CLOSE(test_case.run(inputs), expected, tolerance);
}

}  // namespace

TEST_CASE("every op has an OpInfo or a dedicated test") {
  std::set<std::string> covered = {"arange",        "uniform", "normal", "randint",
                                   "randperm",      "require", "fused",  "clip_by_norm",
                                   "clip_by_value", "unscale", "dropout"};
  for (const char* update :
       {"sgd", "momentum", "adagrad", "adam", "amsgrad", "rmsprop", "full_rmsprop"})
    covered.insert(std::string(update) + "_step");
  for (const OpInfo& op_info : get_op_infos()) covered.insert(op_info.op);
  for (const Op* op : kBuiltInOps) {
    INFO(op->name());
    CHECK(covered.contains(op->name().substr(0, op->name().find("_backward"))));
    CHECK(!op->description().empty());
    CHECK(!op->kernels().empty());
  }
}

TEST_CASE("ops match their references in every dtype and layout") {
  for_each_op_sample(25, 1, [](const OpTestCase& test_case) {
    check_value(test_case, kFloat64, 1e-12);
    check_value(test_case, kFloat32, 2e-6);
    check_value(test_case, kFloat16, 1e-3);
    check_value(test_case, kBFloat16, 8e-3);
    if (!test_case.op_info.takes_integers) return;
    for (const Dtype dtype : {kInt8, kInt16, kInt32, kInt64}) check_value(test_case, dtype, 0);
  });
}

TEST_CASE("ops match their references at sizes that are tiled and split") {
  for_each_op_sample(5, kLarge,
                     [](const OpTestCase& test_case) { check_value(test_case, kFloat32, 1e-4); });
}

TEST_CASE("gradients match central differences, for any subset of inputs") {
  for_each_op_sample(16, 1, [](const OpTestCase& test_case) {
    const Tensors inputs = test_case.make_noncontiguous(test_case.inputs_as(kFloat64));
    const bool all = test_case.random.random_bool();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (test_case.is_differentiable(inputs, i) && (all || test_case.random.random_bool()))
        inputs[i].requires_grad_();
    }
    if (std::ranges::none_of(inputs, &Tensor::requires_grad)) return;
    REQUIRE(test_case.run(inputs).requires_grad());
    // Used twice, so that one gradient is added to the other.
    check_gradients([&](const Tensors& x) { return test_case.run(x) + test_case.run(x) * 2; },
                    inputs);
  });
}

TEST_CASE("second derivatives match central differences") {
  for_each_op_sample(3, 1, [](const OpTestCase& test_case) {
    const Tensors inputs = test_case.inputs_as(kFloat64);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (test_case.is_differentiable(inputs, i)) inputs[i].requires_grad_();
    }
    if (std::ranges::any_of(inputs, &Tensor::requires_grad))
      check_second_derivatives([&](const Tensors& x) { return test_case.run(x); }, inputs);
  });
}

TEST_CASE("float32 gradients match float64 ones at large sizes") {
  for_each_op_sample(5, kLarge, [](const OpTestCase& test_case) {
    const Tensors narrow =
        test_case.differentiate(test_case.make_noncontiguous(test_case.inputs_as(kFloat32)));
    const Tensors wide = test_case.differentiate(test_case.inputs_as(kFloat64));
    for (std::size_t i = 0; i < wide.size(); ++i) CHECK_CLOSE(narrow.at(i), wide[i], 5e-4);
  });
}

TEST_CASE("Rote's own kernels are bitwise independent of the thread count and the cache mode") {
  for_each_op_sample(2, kLarge, [](const OpTestCase& test_case) {
    const auto run_with = [&](int threads, CacheMode mode) {
      const ScopeExit threads_restored = with_threads(threads);
      const ScopeExit mode_restored = with_cache_mode(mode);
      // oneDNN, which runs float32 convolutions, is deterministic only at a fixed thread count.
      return test_case.differentiate(
          test_case.inputs_as(test_case.op_info.op.starts_with("conv") ? kFloat64 : kFloat32));
    };
    const Tensors serial = run_with(1, CacheMode::Off);
    const Tensors parallel = run_with(3, CacheMode::On);
    for (std::size_t i = 0; i < serial.size(); ++i) CHECK_SAME(parallel.at(i), serial[i]);
  });
}

TEST_CASE("ops honour write requests and write nowhere else") {
  for_each_op_sample(8, 1, [](const OpTestCase& test_case) {
    const Op& op = find_op(test_case.op_info.op);
    const Attrs attrs = op.parse(test_case.sample.attributes);
    const Tensors inputs = test_case.inputs_as(kFloat32);
    const std::vector<Operand> operands(inputs.begin(), inputs.end());
    const Tensor result = test_case.run(inputs);
    for (const WriteRequest request :
         {WriteRequest::Skip, WriteRequest::Write, WriteRequest::Add}) {
      const Tensor guarded = ones(result.numel() + 64, result.dtype());
      Tensor target = guarded.narrow(0, 32, result.numel()).view(result.sizes());
      Tensor strided = test_case.random.make_noncontiguous(target);
      const Tensor expected = request == WriteRequest::Skip    ? target.clone()
                              : request == WriteRequest::Write ? result
                                                               : result + target;
      call_into(op, operands, Output(target, request), attrs);
      call_into(op, operands, Output(strided, request), attrs);
      CHECK_CLOSE(target, expected, 2e-6);
      CHECK_CLOSE(strided, expected, 2e-6);
      CHECK_SAME(guarded.slice(0, 0, 32) * guarded.slice(0, -32), ones(32, result.dtype()));
    }
  });
}

TEST_CASE("an output may alias the first input") {
  for_each_op_sample(12, 1, [](const OpTestCase& test_case) {
    const Tensors inputs = test_case.make_noncontiguous(test_case.inputs_as(kFloat32));
    const Tensor expected = test_case.run(inputs);
    if (expected.sizes() != inputs[0].sizes() || expected.dtype() != inputs[0].dtype()) return;
    const Op& op = find_op(test_case.op_info.op);
    call_in_place(inputs[0], op, std::vector<Operand>(inputs.begin(), inputs.end()),
                  op.parse(test_case.sample.attributes));
    CHECK_CLOSE(inputs[0], expected, 2e-6);
  });
}

TEST_CASE("shape inference matches the call, and infers no wrong size from partial shapes") {
  for_each_op_sample(25, 1, [](const OpTestCase& test_case) {
    const Op& op = find_op(test_case.op_info.op);
    const Attrs attrs = op.parse(test_case.sample.attributes);
    const Tensor result = test_case.run(test_case.sample.inputs);
    InferenceState<PartialShape> complete;
    for (const Tensor& input : test_case.sample.inputs)
      complete.inputs.push_back(input.defined() ? PartialShape(input.sizes()) : PartialShape());
    CHECK(infer_shapes(op, complete, attrs).outputs[0] == PartialShape(result.sizes()));

    complete.outputs = {result.sizes()};
    InferenceState<PartialShape> partial = complete;
    PartialShape& erased_shape =
        partial.inputs[test_case.random.between(0, std::ssize(partial.inputs) - 1)];
    if (erased_shape.rank() > 0 && test_case.random.random_bool())
      erased_shape[test_case.random.between(0, erased_shape.rank() - 1)] = kUnknown;
    else erased_shape = {};
    InferenceState<PartialShape> filled = infer_shapes(op, partial, attrs);
    for (std::size_t i = 0; i < complete.inputs.size(); ++i)
      CHECK(filled.inputs[i].merge(complete.inputs[i]));
  });
}
