// The registry's record of one overload of a public function.
#pragma once

#include <array>
#include <atomic>

#include "rote/extend/function.h"
#include "rote/extend/op.h"

namespace rote::detail {

/// What all overloads with one C++ signature share.
struct FunctionType {
  const std::type_info& id;
  ArrayRef<bool (*)(Value&)> coercions;  ///< Boxed::coerce for each parameter.
  /// Unboxes the coerced `arguments`, and dispatches the call.
  Value (*call_boxed)(const Overload& overload, const std::vector<Value>& arguments);
};

using ErasedFunction = void (*)();

/// Never destroyed. A function's in-place form is an Overload of its own.
struct Overload {
  FunctionSchema schema;
  bool is_in_place;
  /// False for element-wise functions, which call their op directly.
  bool is_dispatched;
  const FunctionType& type;
  ErasedFunction implementation;
  const Op* op = nullptr;
  mutable std::atomic<std::uint8_t> result_index = 0;  ///< See Note [Output buffers].
  std::atomic<bool> has_override = false;
  std::array<std::atomic<ErasedFunction>, kDeviceTypeCount> overrides = {};
};

/// Parses the declaration in `schema`, and adds the overload to the op with its name. An empty
/// description stands for that of the op.
const Overload& register_overload(FunctionSchema schema, bool is_in_place, bool is_dispatched,
                                  const FunctionType& type, ErasedFunction implementation);

/// `call` for a composite op. `inputs` go to the tensor parameters, in order.
std::vector<Tensor> call_composite(const Op& op, TensorList inputs,
                                   const AttributeStrings& attributes);

}  // namespace rote::detail
