// Public functions in the registry: schemas, calls by name, and overrides.
#include <algorithm>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

// Declines matrices.
std::optional<Tensor> flip_to_zeros(const Tensor& self, IntArrayRef) {
  return self.dim() == 2 ? std::nullopt : std::optional(self * 0);
}

std::optional<Tensor> fill_with_minus_one(const Tensor& self, int64_t) { return self.fill_(-1); }

template <class Function>
[[nodiscard]] ScopeExit with_override(const char* name, DeviceType device, Function* function) {
  override_function(name, device, function);
  return ScopeExit([=] { override_function(name, device, static_cast<Function*>(nullptr)); });
}

}  // namespace

TEST_CASE("every function is a registered op with its schema") {
  const std::vector<FunctionSchema> functions = all_functions();
  CHECK(functions.size() > 300);
  for (const FunctionSchema& function : functions) {
    INFO(function.name, function.declaration);
    const Op& op = find_op(function.name);
    CHECK(std::ranges::contains(op.get_function_schemas(), function.declaration,
                                &FunctionSchema::declaration));
    CHECK(op.is_composite() == op.kernels().empty());
    CHECK(!function.description.empty());
    CHECK(op.help().starts_with(op.name()));
  }
  const FunctionParameter mode = find_op("pad").get_function_schemas().at(0).parameters.at(2);
  CHECK(mode.name == "mode");
  CHECK(mode.type == "std::string_view");
  CHECK(std::get<std::string>(mode.default_value.value_or(Value())) == "constant");
}

TEST_CASE("functions are called by name, with keywords and defaults") {
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 4.0}});
  CHECK_VALUES(std::get<Tensor>(invoke("sum", {x, Scalar(1)}, {{"keepdim", Scalar(true)}})),
               {{3}, {7}});
  CHECK_VALUES(
      std::get<Tensor>(invoke("mse_loss", {x, x * 2}, {{"reduction", std::string("sum")}})), 30);
  CHECK_VALUES(std::get<Tensors>(invoke("max", {x, Scalar(0)}))[1], {1, 1});
  invoke("clamp_", {x, Scalar(2)});
  CHECK_VALUES(x, {{2, 2}, {3, 4}});
  CHECK_THROWS_CONTAINING(invoke("sums", {x}), "no function named 'sums'");
  CHECK_THROWS_CONTAINING(invoke("flip", {x}, {{"axes", Scalar(0)}}), "IntArrayRef dims");
}

TEST_CASE("call binds tensors and attribute strings to a composite's schema") {
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 5.0}});
  CHECK_SAME(call("var", {x}, {{"dim", "(1,)"}, {"keepdim", "true"}})[0], x.var(1, 1, true));
  CHECK_SAME(call("cat", {x, x, x}, {{"dim", "1"}})[0], cat({x, x, x}, 1));
  CHECK_SAME(call("mse_loss", {x, x * 2}, {{"reduction", "none"}})[0], x * x);
  CHECK_SAME(call("zeros", {}, {{"sizes", "2, 3"}, {"options", "int8"}})[0], zeros({2, 3}, kInt8));
  CHECK_SAME(call("topk", {x}, {{"k", "1"}}).at(1), tensor({{1}, {1}}));
  CHECK(call("equal", {x, x})[0].item<bool>());
  CHECK_THROWS_CONTAINING(call("var", {x}, {{"axis", "1"}}),
                          "var: the arguments match no overload");
  CHECK_THROWS_CONTAINING(call("var", {x, x}), "match no overload");
  CHECK_THROWS_CONTAINING(call(find_op("var"), {x}), "var: is a composite op");
  CHECK_THROWS_CONTAINING(find_op("var").kernel({.run = [](const KernelArgs&) {}}),
                          "override_function");
}

TEST_CASE("an op checks its operands' dtypes however it is called") {
  const Tensor mask = tensor({true, false});
  CHECK_THROWS_CONTAINING(mask - 1, "sub: is not defined for bool");
  CHECK_THROWS_CONTAINING(call("sub", {mask, tensor({1, 1})}), "sub: is not defined for bool");
  CHECK_THROWS_CONTAINING(call("bitwise_not", {mask}), "use logical_not");
  CHECK_SAME(~mask, tensor({false, true}));
}

TEST_CASE("an override replaces every form of a function on its device, unless it declines") {
  const Tensor x = tensor({1.0, 2.0});
  {
    const ScopeExit restored = with_override("flip", kCPU, flip_to_zeros);
    CHECK_VALUES(x.flip(0), {0, 0});
    CHECK_VALUES(flip_out(ones(2), x, 0), {0, 0});
    CHECK_VALUES(std::get<Tensor>(invoke("flip", {x, Scalar(0)})), {0, 0});
    CHECK_VALUES(x.view({2, 1}).flip(0), {{2}, {1}});
  }
  const ScopeExit restored = with_override("flip", kPrivateUse1, flip_to_zeros);
  CHECK_VALUES(x.flip(0), {2, 1});

  const ScopeExit in_place_restored = with_override("tril_", kCPU, fill_with_minus_one);
  CHECK_VALUES(ones({1, 2}).tril(), {{1, 0}});
  CHECK_VALUES(ones({1, 2}).tril_(), {{-1, -1}});
}

TEST_CASE("an override must match an overload of a function that has a decomposition") {
  CHECK_THROWS_CONTAINING(override_function("var", kCPU, flip_to_zeros), "match no overload");
  CHECK_THROWS_CONTAINING(override_function("flop", kCPU, flip_to_zeros), "no function named");
  CHECK_THROWS_CONTAINING(override_function("add", kCPU, flip_to_zeros), "add a kernel to its op");
}

TEST_CASE("a user's op may have the name of a composite function") {
  static const Op& op =
      define_op("hstack", "Writes 7.")
          .input("x", "A scalar.")
          .kernel({.run = [](const KernelArgs& args) { *args.out<float>() = 7; }});
  CHECK_VALUES(call(op.name(), {ones({})})[0], 7);
  CHECK_VALUES(hstack({ones(1), zeros(1)}), {1, 0});
}

TEST_CASE("a profile counts a composite as one call, and names none of its pieces") {
  const Tensor x = ones({4, 3});
  const Profiler profiler;
  for (int i = 0; i < 2; ++i) x.t().var(0, 1, false), rms_norm(x, 3), x.mm(x.t());
  std::vector<std::string> rows;
  for (const OpProfile& row : profiler.profile().ops) {
    CHECK(row.calls == 2);
    CHECK(row.kernel_seconds > 0);
    rows.push_back(row.op + (row.kernel == "composite" ? " (composite)" : ""));
  }
  std::ranges::sort(rows);
  CHECK(rows == std::vector<std::string>{"mm", "rms_norm", "var (composite)"});
}
