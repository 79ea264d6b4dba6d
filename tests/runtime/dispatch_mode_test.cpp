#include <thread>

#include "tests/support/calls.h"

using namespace rote;
using namespace rote::test;

namespace {

// Appends "label:name" to `log` for each function, and likewise with "op " and "kernel ".
class LoggingMode final : public DispatchMode {
 public:
  LoggingMode(std::string label, std::string& log) : label_(std::move(label)), log_(log) {}

 private:
  Value run_function(const FunctionCall& call, const std::function<Value()>& redispatch) override {
    log_ += label_ + call.schema.name + (call.is_in_place ? "_, " : ", ");
    return redispatch();
  }
  void run_op(const OpCall& call, const std::function<void()>& redispatch) override {
    log_ += label_ + "op " + call.op.name() + ", ";
    redispatch();
  }
  void run_kernel(const KernelCall& call, const std::function<void()>& redispatch) override {
    log_ += label_ + "kernel " + call.op.name() + ", ";
    redispatch();
  }

  std::string label_;
  std::string& log_;
};

class FunctionMode final : public DispatchMode {
 public:
  using Hook = std::function<Value(const FunctionCall&, const std::function<Value()>&)>;
  explicit FunctionMode(Hook hook) : hook_(std::move(hook)) {}

 private:
  Value run_function(const FunctionCall& call, const std::function<Value()>& redispatch) override {
    return hook_(call, redispatch);
  }

  Hook hook_;
};

}  // namespace

TEST_CASE("a mode sees views, composites, ops and kernels, on its own thread only") {
  const Tensor x = ones({2, 2});
  std::string log;
  LoggingMode mode("", log);
  {
    const DispatchModeGuard guard(mode);
    x.trace();
    std::jthread([&] { x.sum(); }).join();
  }
  x.sum();
  CHECK(log == "trace, diagonal, sum, op sum, kernel sum, ");
}

TEST_CASE("calls pass through the stack from the top, and a hook's own calls start below it") {
  const Tensor x = ones(2);
  std::string log;
  LoggingMode bottom("bottom:", log);
  LoggingMode top("top:", log);
  FunctionMode middle(
      [&](const FunctionCall&, const auto& redispatch) { return x.detach(), redispatch(); });
  const DispatchModeGuard bottom_guard(bottom);
  const DispatchModeGuard middle_guard(middle);
  const DispatchModeGuard top_guard(top);
  x.select(0, 1);
  CHECK(std::exchange(log, {}) == "top:select, bottom:detach, bottom:select, ");
  x.neg();
  CHECK(log == "top:op neg, bottom:op neg, top:kernel neg, bottom:kernel neg, ");
}

TEST_CASE("a mode's error or result of the wrong type leaves the stack usable") {
  FunctionMode mode([](const FunctionCall& call, const auto& redispatch) -> Value {
    if (call.schema.name == "flip") throw Error("no flips");
    return call.schema.name == "roll" ? Value(Scalar(1)) : redispatch();
  });
  const Tensor x = ones(2);
  const DispatchModeGuard guard(mode);
  for (int i = 0; i < 2; ++i) {
    CHECK_THROWS_CONTAINING(x.flip(0), "no flips");
    CHECK_THROWS_CONTAINING(x.roll(1), "roll: a dispatch mode returned");
  }
}

TEST_CASE("a mode can repeat every call through invoke") {
  int call_count = 0;
  FunctionMode mode([&](const FunctionCall& call, const auto&) {
    ++call_count;
    return invoke(call.schema.name + (call.is_in_place ? "_" : ""), call.get_arguments());
  });
  for (const compat::Call& call : compat::all_calls()) {
    INFO(call.name);
    const Tensors operands = make_call_operands(call, kTiny, kFloat32);
    const Tensor actual = (DispatchModeGuard(mode), run_seeded(call, operands));
    CHECK_SAME(actual, run_seeded(call, operands));
  }
  CHECK(call_count > 100);
}

TEST_CASE("a mode sees the kernels of a captured step at every call") {
  const Tensor x = ones(2);
  const auto step = capture([](const Tensor& input) { return input.neg(); });
  std::string log;
  LoggingMode mode("", log);
  const DispatchModeGuard guard(mode);
  for (int i = 0; i < 5; ++i) {
    CHECK_VALUES(step(x), {-1, -1});
    CHECK(std::exchange(log, {}).contains("kernel neg"));
  }
}
