// Registers each function of rote/lists/, and defines its entry point and its in-place and `out`
// forms. See Note [Functions and ops]. Default arguments may appear only in a function's first
// declaration, so this file must not include rote/functions.h.
#include "runtime/dispatch/function_dispatch.h"
#include "runtime/dispatch/modes.h"

namespace rote {
namespace {

using detail::Function;

constinit const char* current_section = "Element-wise";

FunctionSchema make_schema(const char* name, const char* declaration, const char* description,
                           bool is_method, bool has_in_place, bool has_out) {
  return {current_section, name, declaration, description, is_method, has_in_place, has_out};
}

// Computes `function` out of place, and copies the result to `self`.
template <class Callable>
class CopyBack {
 public:
  CopyBack(const char* name, const Callable& function) : name_(name), function_(function) {}

  template <class... Arguments>
  Tensor operator()(const Tensor& self, const Arguments&... arguments) const {
    // A gradient may need the values that are about to be overwritten.
    const bool is_recorded =
        detail::grad_enabled &&
        detail::any_tensor(std::mem_fn(&Tensor::requires_grad), self, arguments...);
    const Tensor result = function_(is_recorded ? self.clone() : self, arguments...);
    if (result.sizes() != self.sizes() || !can_cast(result.dtype(), self.dtype()))
      fail("{}: the result is {}, which cannot be written to {}", name_, result.spec(),
           self.spec());
    return self.copy_(result);
  }

 private:
  const char* name_;
  const Callable& function_;
};

template <class... Parameters>
void register_elementwise(const FunctionSchema& schema, Tensor (*function)(Parameters...),
                          std::type_identity_t<Tensor (*)(Parameters...)> in_place) {
  const Function functional_form(schema, function, false, false);
  const Function in_place_form(schema, in_place, true, false);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-throwing-static-initialization)
// NOLINTBEGIN(bugprone-return-const-ref-from-parameter)
#define ROTE_DECLARE(name) [[gnu::visibility("default")]] Tensor name(Operand self, Operand other);
ROTE_BINARY_OPS(ROTE_DECLARE)
#undef ROTE_DECLARE
[[gnu::visibility("default")]] Tensor add(Operand self, Operand other, const Scalar& alpha);
[[gnu::visibility("default")]] Tensor sub(Operand self, Operand other, const Scalar& alpha);

[[maybe_unused]] static const bool kElementwiseRegistered = [] {
#define ROTE_REGISTER(name)                                             \
  register_elementwise(                                                 \
      make_schema(#name, "(const Tensor& self)", "", true, true, true), \
      +[](const Tensor& self) { return self.name(); },                  \
      [](const Tensor& self) { return self.name##_(); });
  ROTE_UNARY_OPS(ROTE_REGISTER)
#undef ROTE_REGISTER
#define ROTE_REGISTER(name)                                                      \
  register_elementwise(                                                          \
      make_schema(#name, "(Operand self, Operand other)", "", true, true, true), \
      +[](Operand self, Operand other) { return rote::name(self, other); },      \
      [](Operand self, Operand other) { return self->name##_(other); });
  ROTE_BINARY_OPS(ROTE_REGISTER)
#undef ROTE_REGISTER
#define ROTE_REGISTER(name, doc)                                                                  \
  register_elementwise(                                                                           \
      make_schema(#name, "(Operand self, Operand other, const Scalar& alpha)", doc, true, true,   \
                  false),                                                                         \
      +[](Operand self, Operand other, const Scalar& alpha) { return name(self, other, alpha); }, \
      [](Operand self, Operand other, const Scalar& alpha) {                                      \
        return self->name##_(other, alpha);                                                       \
      });
  ROTE_REGISTER(add, "Computes self + alpha * other.")
  ROTE_REGISTER(sub, "Computes self - alpha * other.")
#undef ROTE_REGISTER
  return true;
}();

// The macros below take `id`, a unique identifier, and `parameters` and `names` with `self`.
#define ROTE_PASTE(a, b) a##b
#define ROTE_MAKE_ID(number) ROTE_PASTE(kFunction, number)
#define ROTE_WITH_ID(macro, ...) macro(ROTE_MAKE_ID(__COUNTER__), __VA_ARGS__)
#define ROTE_EXPORT [[gnu::visibility("default")]]

#define ROTE_DEFINE_ENTRY(id, Result, name, doc, parameters, names, body, ...) \
  static const Function id(                                                    \
      make_schema(#name, #parameters, doc, __VA_ARGS__),                       \
      +[] parameters -> Result { return body; });                              \
  ROTE_EXPORT Result name parameters { return id names; }
#define ROTE_DEFINE_PLAIN(id, Result, name, doc, parameters, names, ...) \
  Result name##_impl parameters;                                         \
  ROTE_DEFINE_ENTRY(id, Result, name, doc, parameters, names, name##_impl names, __VA_ARGS__)
#define ROTE_DEFINE_OUT(id, name, parameters, names)                            \
  ROTE_EXPORT const Tensor& name##_out(const Tensor& out ROTE_AND parameters) { \
    return decltype(id)::Out(id, out) names;                                    \
  }
#define ROTE_DEFINE_WITH_OUT(id, Result, name, doc, parameters, names, is_method, has_in_place) \
  ROTE_DEFINE_PLAIN(id, Result, name, doc, parameters, names, is_method, has_in_place, true)    \
  ROTE_DEFINE_OUT(id, name, parameters, names)
#define ROTE_DEFINE_IN_PLACE_ENTRY(id, name, doc, parameters, names, body) \
  static const Function ROTE_PASTE(id, InPlace)(                           \
      make_schema(#name, #parameters, doc, true, true, true),              \
      +[] parameters -> Tensor { return body; }, true);                    \
  ROTE_EXPORT void name##_ parameters { ROTE_PASTE(id, InPlace) names; }
#define ROTE_DEFINE_IN_PLACE(id, Result, name, doc, parameters, names)       \
  ROTE_DEFINE_WITH_OUT(id, Result, name, doc, parameters, names, true, true) \
  ROTE_DEFINE_IN_PLACE_ENTRY(id, name, doc, parameters, names, CopyBack(#name "_", id) names)
#define ROTE_DEFINE_UPDATE(id, Result, name, doc, parameters, names, other_names)               \
  const Tensor& name##_in_place_impl parameters;                                                \
  ROTE_DEFINE_ENTRY(id, Result, name, doc, parameters, names,                                   \
                    self.clone(MemoryFormat::Contiguous).name##_ other_names, true, true, true) \
  ROTE_DEFINE_OUT(id, name, parameters, names)                                                  \
  ROTE_DEFINE_IN_PLACE_ENTRY(id, name, doc, parameters, names, name##_in_place_impl names)

#define ROTE_DEFINE_SECTION(id, title) \
  [[maybe_unused]] static const auto id = current_section = title;
#define ROTE_SELF(parameters, names) (const Tensor& self ROTE_AND parameters), (self ROTE_AND names)

#define ROTE_SECTION(title) ROTE_WITH_ID(ROTE_DEFINE_SECTION, title)
#define ROTE_PLAIN(Result, name, doc, parameters, names)                                        \
  ROTE_WITH_ID(ROTE_DEFINE_PLAIN, Result, name, doc, ROTE_SELF(parameters, names), true, false, \
               false)
#define ROTE_METHOD(Result, name, doc, parameters, names) \
  ROTE_WITH_ID(ROTE_DEFINE_WITH_OUT, Result, name, doc, ROTE_SELF(parameters, names), true, false)
#define ROTE_IN_PLACE(Result, name, doc, parameters, names) \
  ROTE_WITH_ID(ROTE_DEFINE_IN_PLACE, Result, name, doc, ROTE_SELF(parameters, names))
#define ROTE_UPDATE(Result, name, doc, parameters, names) \
  ROTE_WITH_ID(ROTE_DEFINE_UPDATE, Result, name, doc, ROTE_SELF(parameters, names), names)
#include "rote/lists/methods.h"

#define ROTE_SECTION(title) ROTE_WITH_ID(ROTE_DEFINE_SECTION, title)
#define ROTE_PLAIN(Result, name, doc, parameters, names) \
  ROTE_WITH_ID(ROTE_DEFINE_PLAIN, Result, name, doc, parameters, names, false, false, false)
#define ROTE_FUNCTION(Result, name, doc, parameters, names) \
  ROTE_WITH_ID(ROTE_DEFINE_WITH_OUT, Result, name, doc, parameters, names, false, false)
#include "rote/lists/functions.h"
// NOLINTEND(bugprone-return-const-ref-from-parameter)
// NOLINTEND(bugprone-macro-parentheses, bugprone-throwing-static-initialization)

}  // namespace rote
