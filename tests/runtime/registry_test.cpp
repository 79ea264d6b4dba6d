#include <algorithm>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

enum class Side : std::int64_t { Left, Right };

struct ScaleAttrs {
  double factor = 2;
  std::int64_t copies = 1;
  Side side = Side::Left;
  Dims sizes = {};
  std::optional<Dtype> dtype = {};
  bool flag = false;
};

// Output i is x * factor * (i + 1).
const Op& get_scale_op() {
  static const Op& op =
      define_op("test_scale", "Scales.")
          .alias("TestScale")
          .input("x", "A tensor.")
          .outputs_from([](AttrsRef attrs) {
            Arguments outputs;
            for (Index i = 0; i < attrs.as<ScaleAttrs>().copies; ++i)
              outputs.push_back({"copy" + std::to_string(i), "Scaled."});
            return outputs;
          })
          .attribute(&ScaleAttrs::factor, "factor", "By how much.",
                     {.affects = Affects::Values, .min = 0, .max = 10})
          .attribute(&ScaleAttrs::copies, "copies", "How many outputs.", {.min = 1})
          .attribute(&ScaleAttrs::side, "side", "Unused.", {.choices = {"left", "right"}})
          .attribute(&ScaleAttrs::sizes, "sizes", "Unused.", {.affects = Affects::Plan})
          .attribute(&ScaleAttrs::dtype, "dtype", "Unused.")
          .attribute(&ScaleAttrs::flag, "flag", "Unused.")
          .kernel({.run =
                       [](const KernelArgs& args) {
                         for (std::size_t o = 0; o < args.output_count(); ++o) {
                           const auto factor = static_cast<float>(args.attrs<ScaleAttrs>().factor *
                                                                  static_cast<double>(o + 1));
                           for (Index i = 0; i < args.input(0).numel(); ++i)
                             args.out<float>(o)[i] = args.in<float>(0)[i] * factor;
                         }
                       }})
          .gradient({}, [](const Backward& b) {
            const auto& attrs = b.attrs<ScaleAttrs>();
            for (Index o = 0; o < attrs.copies; ++o)
              b.set(0, b.grad(o) * (attrs.factor * static_cast<double>(o + 1)));
          });
  return op;
}

Kernel make_fill_kernel(float value, int priority = kDefaultPriority) {
  return {.run =
              [=](const KernelArgs& args) {
                std::fill_n(args.out<float>(), args.output().numel(), value);
              },
          .priority = priority};
}

Op& define_unary(const std::string& name) {
  return define_op(name, "For a test.").input("x", "A tensor.");
}

}  // namespace

TEST_CASE("a user's op runs by reference, name and alias, on any strides, with gradients") {
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 4.0}}, requires_grad());
  CHECK_VALUES(call(get_scale_op(), {x.t()}), {{2, 6}, {4, 8}});
  CHECK_VALUES(call(get_scale_op(), {x}, ScaleAttrs{.factor = 3, .copies = 2}), {{3, 6}, {9, 12}});
  const Tensors outputs = call("TestScale", {x}, {{"factor", "0.5"}, {"copies", "3"}});
  REQUIRE(outputs.size() == 3);
  (outputs[0] + outputs[2]).sum().backward();
  CHECK_VALUES(x.grad(), {{2, 2}, {2, 2}});
  CHECK(get_scale_op().outputs(ScaleAttrs{.copies = 2})[1].name == "copy1");
  CHECK(get_scale_op().help().starts_with(
      "test_scale: Scales.\nalso: TestScale\ninputs:\n  x: A tensor.\n"));
  CHECK(get_scale_op().help().find("  factor (a number; default 2): By how much.\n") !=
        std::string::npos);
}

TEST_CASE("attributes are parsed from common text notations") {
  for (const char* list : {"(1, -2)", "[1,-2]", " 1 , -2 ", "{+1, -2,}"}) {
    const Attrs parsed = get_scale_op().parse({{"sizes", list},
                                               {"side", "right"},
                                               {"dtype", "int8"},
                                               {"flag", "True"},
                                               {"factor", "1e-1"}});
    const auto& attrs = AttrsRef(parsed).as<ScaleAttrs>();
    CHECK(attrs.sizes == Dims{1, -2});
    CHECK(attrs.side == Side::Right);
    CHECK(attrs.dtype == kInt8);
    CHECK(attrs.flag);
    CHECK(attrs.factor == 0.1);
    CHECK(attrs.copies == 1);
  }
}

TEST_CASE("bad attributes and arguments are errors that name the op and the cause") {
  const Op& op = get_scale_op();
  const Tensor x = ones(2);
  CHECK_THROWS_CONTAINING(op.parse({{"factor", "1.5x"}}),
                          "test_scale: attribute 'factor' must be a number, not '1.5x'");
  CHECK_THROWS_CONTAINING(op.parse({{"factor", "nan"}}),
                          "test_scale: attribute 'factor' must be between 0 and 10, not nan");
  CHECK_THROWS_CONTAINING(op.parse({{"copies", "0"}}),
                          "attribute 'copies' must be at least 1, not 0");
  CHECK_THROWS_CONTAINING(op.parse({{"copies", "99999999999999999999"}}),
                          "attribute 'copies' must be an integer");
  CHECK_THROWS_CONTAINING(op.parse({{"side", "up"}}), "must be one of left, right, not 'up'");
  CHECK_THROWS_CONTAINING(op.parse({{"sizes", "(1,,2)"}}), "must be a list of integers");
  CHECK_THROWS_CONTAINING(op.parse({{"{}", "1"}}),
                          "test_scale: has no attribute '{}'; it has factor, copies");
  CHECK_THROWS_CONTAINING(op.parse({{"flag", "1"}, {"flag", "0"}}),
                          "attribute 'flag' is given twice");
  CHECK_THROWS_CONTAINING(call("softmax", {x}), "softmax: attribute 'dim' is required");
  CHECK_THROWS_CONTAINING(call("no_such_op", {x}), "there is no op named 'no_such_op'");
  CHECK_THROWS_CONTAINING(call("add", {x}), "add: input 'b' is missing or undefined");
  CHECK_THROWS_CONTAINING(call("neg", {x, x}), "neg: takes at most 1 inputs, not 2");
  CHECK_THROWS_CONTAINING(call(op, {x.to(kInt32)}),
                          "test_scale: has no kernel for int32 on cpu: x is int32[2]");
  CHECK_THROWS_CONTAINING(call(op, {x}, nn::LinearOptions{}),
                          "test_scale: the attribute struct has a different type");
  (void)call(op, {x}, ScaleAttrs{});
  CHECK_THROWS_CONTAINING(call(op, {x}, ScaleAttrs{.factor = 11}),
                          "must be between 0 and 10, not 11");  // On a hit too.
}

TEST_CASE("an attribute cannot be left out of the keys") {
  struct Pair {
    std::int64_t keyed = 1;
    double rate = 0.5;
  };
  Op& op = define_unary("test_pair")
               .attribute(&Pair::keyed, "keyed", "In the key.")
               .kernel({.prepare = [](KernelSetup& setup) {
                 return make_fill_kernel(static_cast<float>(setup.attrs<Pair>().rate)).run;
               }});
  CHECK_THROWS_CONTAINING(call(op, {ones(1)}),
                          "its attribute struct has 2 members, but only 1 are declared");
  op.attribute(&Pair::rate, "rate", "In no key, so a plan sees its default.",
               {.affects = Affects::Values});
  CHECK_VALUES(call(op, {ones(1)}, Pair{.rate = 9}), {0.5});
}

TEST_CASE("the higher priority wins, and a tie is an error that changes nothing") {
  const OpTable<int> table("test_level");
  Op& op = define_unary("test_priority");
  CHECK(op.find(table) == nullptr);
  op.set(table, 1).set(table, 2, 20).set(table, 3, 5);
  CHECK_THROWS_CONTAINING(op.set(table, 4, 20),
                          "test_priority: 'test_level' is already set at priority 20");
  CHECK(*op.find(OpTable<int>("test_level")) == 2);
  CHECK_THROWS_CONTAINING(OpTable<float>("test_level"), "already holds another type");
  CHECK_THROWS_CONTAINING(define_op("test_priority", "Again."), "is already defined");
  CHECK_THROWS_CONTAINING(op.alias("add"), "the name 'add' is taken");
}

TEST_CASE("a group's values apply to earlier and later members") {
  const OpTable<std::string> table("test_origin");
  OpGroup& group = op_group("test_group");
  const Op& early = define_unary("test_early").join(group);
  const Op& own = define_unary("test_own").set(table, "own").join(group);
  group.set(table, "group");
  const Op& late = define_unary("test_late").join(op_group("test_group"));
  CHECK(*early.find(table) == "group");
  CHECK(*late.find(table) == "group");
  CHECK(*own.find(table) == "own");
  CHECK_THROWS_CONTAINING(group.set(table, "tied", kDefaultPriority),
                          "test_own: 'test_origin' is already set");
  CHECK(*early.find(table) == "group");
}

TEST_CASE("a registration after first use takes effect, and keeps other ops' plans") {
  const ScopeExit restored = with_cache_mode(CacheMode::On);
  Op& op =
      define_unary("test_replaced").join(op_group("test_reshaped")).kernel(make_fill_kernel(1));
  const Tensor x = ones(2);
  CHECK_VALUES(call(op, {x}), {1, 1});
  (void)x.neg();
  CHECK_THROWS_CONTAINING(op.kernel(make_fill_kernel(2)), "ties with 'custom' at priority 10");
  op.kernel(make_fill_kernel(3, 11));
  const std::uint64_t misses = cache_stats("plan").misses;
  (void)x.neg();
  CHECK(cache_stats("plan").misses == misses);
  CHECK_VALUES(call(op, {x}), {3, 3});
  op.kernel({.prepare = [](KernelSetup&) { return Launch(); }, .priority = 12});
  op_group("test_reshaped").set(kShapeRule, [](const ShapeInference& shapes) {
    shapes.output().set({1});
  });
  CHECK_VALUES(call(op, {x}), {3});
}

TEST_CASE("a kernel receives each output's write request and its workspace") {
  static std::vector<WriteRequest> seen;
  const Op& op = define_unary("test_requests")
                     .output("a", "First.")
                     .output("b", "Second.")
                     .in_place({{0, 0}})
                     .kernel({.prepare = [](KernelSetup& setup) -> Launch {
                                setup.reserve_workspace(1 << 20);
                                return [](const KernelArgs& args) {
                                  std::fill_n(args.workspace<char>(), 1 << 20, 'x');
                                  seen = {args.request(0), args.request(1)};
                                  if (args.out<float>(1) != nullptr)
                                    *args.out<float>(1) =
                                        7 + (args.adds(1) ? *args.out<float>(1) : 0);
                                  *args.out<float>(0) = *args.in<float>(0) + 1;
                                };
                              },
                              .handles_skip = true,
                              .handles_add = true});
  using enum WriteRequest;
  Tensor x = ones(1);
  Tensor second = ones(1);
  CHECK_VALUES(call(op, {x}), {2});
  CHECK(seen == std::vector{Write, Skip});
  CHECK_VALUES(call(op, {x.clone()}), {2});
  CHECK(seen == std::vector{InPlace, Skip});
  call_into(op, {x}, {Output(x), Output(second, Add)});
  CHECK(seen == std::vector{InPlace, Add});
  CHECK_VALUES(x, {2});
  CHECK_VALUES(second, {8});
}

TEST_CASE("deterministic mode rejects a nondeterministic op, even after it is cached") {
  const Op& op = define_unary("test_racy").deterministic(false).kernel(make_fill_kernel(1));
  CHECK_VALUES(call(op, {ones(1)}), {1});
  use_deterministic_algorithms(true);
  const ScopeExit restored([] { use_deterministic_algorithms(false); });
  CHECK_THROWS_CONTAINING(call(op, {ones(1)}), "test_racy: is not deterministic");
  CHECK_VALUES(ones(1) + 1, {2});
}

TEST_CASE("a kernel cannot finalize or register, and a missing gradient is named") {
  const Op& finalizes =
      define_unary("test_finalizes").kernel({.run = [](const KernelArgs&) { finalize(kCPU); }});
  CHECK_THROWS_CONTAINING(call(finalizes, {ones(1)}),
                          "test_finalizes: finalize is not allowed inside an op call");
  Op& plain = define_unary("test_plain").kernel(make_fill_kernel(1));
  CHECK_THROWS_CONTAINING(call(plain, {ones(1, requires_grad())}).backward(),
                          "test_plain: has no gradient");
  plain.gradient({}, [](const Backward& b) { b.set(0, b.input(0)); });
  CHECK_THROWS_CONTAINING(call(plain, {ones(1, requires_grad())}).backward(),
                          "its gradient reads input 0, which it did not declare");
}
