// The dispatcher of public functions.
//
// Note [Functions and ops]
// ~~~~~~~~~~~~~~~~~~~~~~~~
// Each function in rote/lists/ is registered as an op with one schema per overload. A primitive op
// also has inference rules and kernels, and so a plan. A composite op, which a view is too, has
// only its decomposition `name_impl`, which calls other functions and primitive ops. A function
// call:
//
//  1. passes through this thread's dispatch modes, and is timed as one call by a profiler;
//  2. runs the override for its device type, if there is one and it does not decline;
//  3. otherwise runs `name_impl`.
//
// Without a mode, a profiler or an override, that is two loads and a jump. Gradients come from the
// primitive ops that an override or a decomposition calls. An element-wise function is its
// primitive op, and skips all three steps.
#pragma once

#include <utility>

#include "base/scoped_value.h"
#include "runtime/dispatch/mode_stack.h"
#include "runtime/dispatch/output_buffer.h"
#include "runtime/dispatch/profiler_hooks.h"
#include "runtime/registry/boxing.h"
#include "runtime/registry/function.h"

namespace rote::detail {

/// Calls `visit` on each defined tensor in `argument`.
template <class T, class Visit>
void visit_tensors(const T& argument, const Visit& visit) {
  if constexpr (std::same_as<T, Tensor>) {
    if (argument.defined()) visit(argument);
  } else if constexpr (std::same_as<T, Operand>) {
    visit_tensors(*argument, visit);
  } else if constexpr (std::same_as<T, indexing::TensorIndex>) {
    if (const Tensor* tensor = std::get_if<Tensor>(&argument.choice()))
      visit_tensors(*tensor, visit);
  } else if constexpr (OneOf<T, TensorList, ArrayRef<indexing::TensorIndex>>) {
    for (const auto& element : argument) visit_tensors(element, visit);
  }
}

template <class Predicate, class... Arguments>
bool any_tensor(const Predicate& predicate, const Arguments&... arguments) {
  bool is_found = false;
  (visit_tensors(arguments, [&](const Tensor& tensor) { is_found |= predicate(tensor); }), ...);
  return is_found;
}

/// The device of the first tensor that is not a wrapped scalar, unless TensorOptions name another.
template <class... Arguments>
Device get_call_device(const Arguments&... arguments) {
  std::optional<Device> device;
  const auto update_device = [&]<class T>(const T& argument) {
    if constexpr (std::same_as<T, TensorOptions>)
      device = argument.device_or(device.value_or(kCPU));
    visit_tensors(argument, [&](const Tensor& tensor) {
      if (!device && !tensor.spec().is_wrapped_scalar()) device = tensor.device();
    });
  };
  (update_device(arguments), ...);
  return device.value_or(kCPU);
}

/// A typed handle to a registered overload.
template <class Result, class... Parameters>
class Function {
 public:
  using Implementation = Result (*)(Parameters...);

  Function(FunctionSchema schema, Implementation implementation, bool is_in_place = false,
           bool is_dispatched = true)
      : overload_(register_overload(std::move(schema), is_in_place, is_dispatched, kType,
                                    reinterpret_cast<ErasedFunction>(implementation))) {}

  [[gnu::always_inline]] Result operator()(Parameters... arguments) const {
    return dispatch(overload_, arguments...);
  }

  /// The `out` form.
  class Out {
   public:
    Out(const Function& function, const Tensor& out) : overload_(function.overload_), out_(out) {}

    const Tensor& operator()(Parameters... arguments) const {
      const auto is_in_conflict = [&](const Tensor& input) { return conflicts_with(out_, input); };
      OutputBuffer buffer(out_, !any_tensor(is_in_conflict, arguments...), overload_.result_index);
      return buffer.finish(overload_.schema.name, dispatch(overload_, arguments...));
    }

   private:
    const Overload& overload_;
    const Tensor& out_;
  };

 private:
  [[gnu::always_inline]] static Result dispatch(const Overload& overload, Parameters... arguments) {
    if (needs_slow_path() || overload.has_override.load(std::memory_order_relaxed)) [[unlikely]]
      return dispatch_slow_path(overload, arguments...);
    return reinterpret_cast<Implementation>(overload.implementation)(arguments...);
  }

  [[gnu::cold, gnu::noinline]] static Result dispatch_slow_path(const Overload& overload,
                                                                Parameters... arguments) {
    if (top_mode == nullptr) return run_implementation(overload, arguments...);
    const auto box_arguments = [&] {
      return std::vector<Value>{BoxedParameter<Parameters>::box(arguments)...};
    };
    const auto run = [&] { return Boxed<Result>::box(run_implementation(overload, arguments...)); };
    Value result = run_function_modes(
        {overload.schema, overload.is_in_place, std::cref(box_arguments)}, std::cref(run));
    if (!Boxed<Result>::coerce(result))
      fail("{}: a dispatch mode returned a value that is not of the function's result type",
           overload.schema.name);
    return Boxed<Result>::unbox(result);
  }

  [[gnu::noinline]] static Result run_implementation(const Overload& overload,
                                                     Parameters... arguments) {
    const FunctionTimer timer(*overload.op);
    const auto device = static_cast<std::size_t>(get_call_device(arguments...).type());
    if (const ErasedFunction erased = overload.overrides[device]) {
      const ScopedValue no_output_buffer(offered_buffer, nullptr);
      using Override = std::optional<Result> (*)(Parameters...);
      if (std::optional<Result> result = reinterpret_cast<Override>(erased)(arguments...))
        return *std::move(result);
    }
    return reinterpret_cast<Implementation>(overload.implementation)(arguments...);
  }

  [[gnu::cold]] static Value call_boxed(const Overload& overload,
                                        const std::vector<Value>& values) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      const auto run = overload.is_dispatched ? dispatch_slow_path : run_implementation;
      return Boxed<Result>::box(run(overload, BoxedParameter<Parameters>::unbox(values[I])...));
    }(std::index_sequence_for<Parameters...>());
  }

  static constexpr bool (*kCoercions[])(Value&) = {BoxedParameter<Parameters>::coerce...};
  static constexpr FunctionType kType = {
      typeid(Result(Parameters...)), {kCoercions, sizeof...(Parameters)}, call_boxed};

  const Overload& overload_;
};

template <class Result, class... Parameters, class... Flags>
Function(FunctionSchema, Result (*)(Parameters...), Flags...) -> Function<Result, Parameters...>;

}  // namespace rote::detail
