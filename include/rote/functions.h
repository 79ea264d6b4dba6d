// Ops as free functions and operators, with LibTorch's names, argument order and defaults. They are
// listed in lists/.
#pragma once

#include "rote/tensor.h"

#pragma GCC visibility push(default)
namespace rote {

// An `out` tensor must have the result's shape, unless it has no elements, in which case it is
// resized.
#define ROTE_DECLARE(name)   \
  Tensor name(Operand self); \
  const Tensor& name##_out(const Tensor& out, Operand self);
ROTE_UNARY_OPS(ROTE_DECLARE)
#undef ROTE_DECLARE
#define ROTE_DECLARE(name)                  \
  Tensor name(Operand self, Operand other); \
  const Tensor& name##_out(const Tensor& out, Operand self, Operand other);
ROTE_BINARY_OPS(ROTE_DECLARE)
#undef ROTE_DECLARE
Tensor add(Operand self, Operand other, const Scalar& alpha);
Tensor sub(Operand self, Operand other, const Scalar& alpha);

#define ROTE_SECTION(title)
#define ROTE_PLAIN(Result, name, doc, parameters, names) \
  Result name(const Tensor& self ROTE_AND parameters);
#define ROTE_METHOD(Result, name, doc, parameters, names) \
  ROTE_PLAIN(Result, name, doc, parameters, names)        \
  const Tensor& name##_out(const Tensor& out, const Tensor& self ROTE_AND parameters);
#define ROTE_IN_PLACE ROTE_METHOD
#define ROTE_UPDATE ROTE_METHOD
#include "rote/lists/methods.h"

#define ROTE_SECTION(title)
#define ROTE_PLAIN(Result, name, doc, parameters, names) Result name parameters;
#define ROTE_FUNCTION(Result, name, doc, parameters, names) \
  Result name parameters;                                   \
  const Tensor& name##_out(const Tensor& out ROTE_AND parameters);
#include "rote/lists/functions.h"

template <std::same_as<bool> Bool>
Tensor var(const Tensor& self, Bool unbiased) {
  return self.var(unbiased);
}
template <std::same_as<bool> Bool>
Tensor std(const Tensor& self, Bool unbiased) {
  return self.std(unbiased);
}

inline Tensor operator-(Operand a) { return neg(a); }
inline Tensor operator~(Operand a) { return bitwise_not(a); }

#define ROTE_OPERATOR(symbol, name) \
  inline Tensor operator symbol(Operand a, Operand b) { return name(a, b); }
#define ROTE_ASSIGNING(symbol, name) \
  ROTE_OPERATOR(symbol, name)        \
  inline const Tensor& operator symbol## = (const Tensor& a, Operand b) { return a.name##_(b); }
ROTE_ASSIGNING(+, add)
ROTE_ASSIGNING(-, sub)
ROTE_ASSIGNING(*, mul)
ROTE_ASSIGNING(/, div)
ROTE_ASSIGNING(%, remainder)
ROTE_ASSIGNING(&, bitwise_and)
ROTE_ASSIGNING(|, bitwise_or)
ROTE_ASSIGNING(^, bitwise_xor)
ROTE_OPERATOR(==, eq)
ROTE_OPERATOR(!=, ne)
ROTE_OPERATOR(<, lt)
ROTE_OPERATOR(<=, le)
ROTE_OPERATOR(>, gt)
ROTE_OPERATOR(>=, ge)
#undef ROTE_ASSIGNING
#undef ROTE_OPERATOR

}  // namespace rote
#pragma GCC visibility pop
