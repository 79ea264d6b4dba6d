// The compiler's passes: which kernels a trace runs, and that their results are unchanged.
#include "tests/support/sequence_cases.h"

using namespace rote;
using namespace rote::test;

namespace {

using In = const Tensor&;
using Calls = std::map<std::string, std::uint64_t>;

constexpr Index kSize = 1 << 14;  // Large enough to be deferred.

Tensor compute_chain(In a, In b) { return (a * b + a).sigmoid() * (b - 0.5) + a; }

// Returns the kernels of the third run of `action`, by which its traces are compiled.
Calls count_compiled_calls(const std::function<void()>& action) {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  action();
  action();
  return count_op_calls(action);
}

// The first input has the full shape, and the others may broadcast to it.
Tensors make_broadcast_inputs(Random& random, Dtype dtype) {
  Shape shape = random.shape(3, 5);
  Index count = 1;
  for (Index& extent : shape) count *= extent = std::max<Index>(extent, 1);
  shape.insert(shape.begin() + random.between(0, std::ssize(shape)),
               kSize / 2 / count + random.between(1, 50));
  Tensors inputs;
  for (int i = 0; i < 3; ++i) {
    Shape input_shape = shape;
    for (Index& extent : input_shape) extent = i > 0 && random.between(0, 3) == 0 ? 1 : extent;
    const Tensor values = random.uniform(input_shape, -2, 2).to(dtype);
    inputs.push_back(random.random_bool() ? values : random.make_noncontiguous(values));
  }
  return inputs;
}

}  // namespace

TEST_CASE("an element-wise function is one kernel with the eager bits, and matching gradients") {
  Random random(1);
  for (std::uint64_t seed = 0; seed < 48; ++seed) {
    INFO("seed ", seed);
    const Dtype dtype = std::array{kFloat32, kFloat64, kFloat16, kBFloat16}[seed % 4];
    const Tensors x = make_broadcast_inputs(random, dtype);
    const auto function = random_function(seed, random.between(1, 7));
    const auto fused = fuse(function);
    const Tensor scalar = detail::wrap_scalar(0.3);
    Tensors results;
    Calls calls = count_compiled_calls([&] { results = fused(x[0], x[1], x[2], 0.3); });
    CHECK(calls["fused"] >= 1);
    if (x[1].sizes() == x[0].sizes() && x[2].sizes() == x[0].sizes() && element_size(dtype) > 2)
      CHECK(calls == Calls{{"fused", 1}});
    check_all_same(results, function(x[0], x[1], x[2], scalar));

    for (const Tensor& input : x) input.requires_grad_(random.random_bool());
    const Tensors expected = append_gradients(function(x[0], x[1], x[2], scalar), x);
    count_compiled_calls([&] { results = append_gradients(fused(x[0], x[1], x[2], 0.3), x); });
    const double tolerance = dtype == kFloat64 ? 1e-11 : dtype == kFloat32 ? 1e-4 : 2e-2;
    for (std::size_t i = 0; i < expected.size(); ++i)
      CHECK_CLOSE(results.at(i), expected[i], tolerance);
  }
}

TEST_CASE("a fused kernel may end in a reduction") {
  Random random(2);
  for (int trial = 0; trial < 40; ++trial) {
    INFO("trial ", trial);
    const Tensors x = make_broadcast_inputs(random, kFloat64);
    Shape axes = random.permutation(x[0].dim());
    axes.resize(random.between(0, x[0].dim()));
    const auto function = [&, keepdim = random.random_bool()](In a, In b) {
      const Tensor values = (a * b).tanh() * 0.01 + 1;
      return call(
          std::array{"sum", "mean", "prod", "amax", "amin"}[trial % 5], values,
          {{"dim", to_string(IntArrayRef(axes))}, {"keepdim", keepdim ? "true" : "false"}})[0];
    };
    Tensor result;
    CHECK(count_compiled_calls([&] { result = fuse(function)(x[0], x[1]); }) ==
          Calls{{"fused", 1}});
    CHECK_CLOSE(result, function(x[0], x[1]), 1e-11);
  }
}

TEST_CASE("the backward pass of a fused function is fused too, and can be differentiated") {
  const auto fused = fuse(compute_chain);
  const Tensors x = {rand(kSize, kFloat64).requires_grad_(),
                     rand(kSize, kFloat64).requires_grad_()};
  const Tensor grad = ones(kSize, kFloat64);
  CHECK(count_compiled_calls([&] { autograd::grad(fused(x[0], x[1]), x, grad); }) ==
        Calls{{"fused", 2}});
  const auto differentiate_twice = [&](const auto& function) {
    return autograd::grad(autograd::grad(function(x[0], x[1]), x[0], grad, true, true), x, grad);
  };
  for (int i = 0; i < 3; ++i)
    check_all_same(differentiate_twice(fused), differentiate_twice(compute_chain));
}

TEST_CASE("fusion crosses views, casts and in-place writes, and drops unused results") {
  const Tensor x = rand({128, 256});
  const Tensor integers = randint(9, {128, 256});
  const Tensor state = zeros({128, 256});
  const std::pair<std::function<Tensor()>, Calls> cases[] = {
      {[&] { return ((x * 2).view(-1) + 1).view({256, 128}).tanh(); }, {{"fused", 1}}},
      {[&] { return (x.to(kBFloat16) * 3).to(kFloat32) + integers; }, {{"fused", 1}}},
      {[&] { return state.copy_(x).mul_(2).add_(1) * x; }, {{"fused", 1}}},
      {[&] {
         const Tensors gates = x.chunk(2, 1);
         return gates[0].sigmoid() * gates[1].tanh();
       },
       {{"fused", 1}}},
      {[&] { return (x + 1).exp().softmax(0), x.neg(); }, {{"neg", 1}}},
      {[&] { return (x * 2 + 1).softmax(1).mul(x).relu(); }, {{"fused", 2}, {"softmax", 1}}},
      {[&] {
         const Tensor square = (x * 2 + 1).slice(1, 0, 128);
         return square + square.t();
       },
       {{"add", 1}, {"fused", 1}}}};
  int case_index = 0;
  for (const auto& [function, expected_calls] : cases) {
    ++case_index;
    INFO("case ", case_index);
    Tensor result;
    CHECK(count_compiled_calls([&] { result = capture(function)(); }) == expected_calls);
    CHECK_SAME(result, function());
  }
}

TEST_CASE("a chain beyond the limits of one program becomes several") {
  const auto function = [](Tensor x) {
    for (int i = 0; i < 300; ++i) x = i < 30 ? x + i : x.sin();
    return x;
  };
  const Tensor x = rand(kSize);
  Tensor result;
  CHECK(count_compiled_calls([&] { result = fuse(function)(x); }) == Calls{{"fused", 3}});
  CHECK_SAME(result, function(x));
}

TEST_CASE("a profile shows each trace's kernels, its end, and why it was compiled again") {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  finalize(kCPU);
  const auto step = capture([](In x) {
    const Tensor total = (x.cos() * 2).sum();
    return total.item<double>();
  });
  const Profiler profiler;
  for (const Index size : {kSize, kSize, kSize, kSize + 1, kSize + 1}) step(ones(size));
  const Profile profile = profiler.profile();
  REQUIRE(profile.traces.size() == 1);
  const TraceProfile& trace = profile.traces[0];
  CHECK(trace.end == "an access by the host");
  CHECK(trace.runs == 5);
  CHECK(trace.recorded_kernels == 5 * 3);
  CHECK(trace.launched_kernels == 2 * 3 + 3);
  CHECK(trace.compilations == 2);
  CHECK(std::ranges::contains(profile.causes, "plan of kernel 0, cos", &MissCause::field));
}

TEST_CASE("a user-registered kernel also runs in a fused function") {
  const auto fused = fuse([](In x) { return (x * 2).tan() + 1; });
  const Tensor x = zeros({kSize, 1, 1, 1, 1, 1, 1});
  for (int i = 0; i < 3; ++i) CHECK(fused(x).equal(x + 1));
  find_op("tan").kernel({.prepare = [](KernelSetup& setup) -> Launch {
    if (setup.input(0).rank() != 7) return {};
    return [](const KernelArgs& args) { std::fill_n(args.out<float>(), args.output().numel(), 5); };
  }});
  for (int i = 0; i < 3; ++i) CHECK(fused(x).equal(x + 6));
}

TEST_CASE("verify mode names the op whose compiled result differs") {
  const ScopeExit mode = with_cache_mode(CacheMode::Verify);
  // A faulty kernel for one shape stands for a fault in the compiler.
  const Shape shape = {kSize, 1, 1, 1, 1, 1, 1, 1};
  find_op("fused").kernel({.prepare = [shape](KernelSetup& setup) -> Launch {
                             if (setup.output().sizes() != IntArrayRef(shape)) return {};
                             return [](const KernelArgs& args) {
                               std::fill_n(args.out<float>(), args.output().numel(), 5);
                             };
                           },
                           .is_builtin = true});
  const auto fused = fuse([](In x) { return (x * 2).exp(); });
  fused(ones(shape));
  CHECK_THROWS_CONTAINING(fused(ones(shape)), "compiled result of exp");
}

TEST_CASE("the op fused has the gradient of its program") {
  const AttributeStrings attributes = {
      {"program", "float64 2; mul float64 0 1; tanh float64 2; return 3; reduce sum"}};
  check_gradients([&](const Tensors& x) { return call("fused", x, attributes)[0]; },
                  {rand(5, kFloat64).requires_grad_(), rand(5, kFloat64).requires_grad_()});
}

TEST_CASE("a program that is not valid is an error") {
  for (const char* program :
       {"x", ";;;", "float32 1; return 0", "float32 1; exp float32 1; return 1",
        "float32 1; exp float64 0; return 1", "float32 1; matmul float32 0 0; return 1",
        "float32 1; gcd float32 0 0; return 1", "float32 1; exp float32 0 0; return 1",
        "float32 1; exp float32 0; return 1 1", "float32 1; exp float32 0; return 1; reduce exp",
        "bool 1; exp bool 0; return 1", "float32 99999999999999999999; exp float32 0; return 1"})
    CHECK_THROWS_CONTAINING(call("fused", ones(2), {{"program", program}}), "program");
}
