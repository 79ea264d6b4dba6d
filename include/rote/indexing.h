// Index types for `x.index({...})` and `x.index_put_({...}, values)`.
#pragma once

#include <variant>

#include "rote/tensor.h"

#pragma GCC visibility push(default)
namespace rote::indexing {

/// A new dimension, or an open end of a slice.
inline constexpr std::nullopt_t None = std::nullopt;

struct EllipsisType {};
/// Expands to full slices of all dimensions not otherwise indexed. Equivalent to "...".
inline constexpr EllipsisType Ellipsis;

struct Slice {
  Slice(std::optional<int64_t> first = None, std::optional<int64_t> end = None,
        std::optional<int64_t> stride = None)
      : start(first), stop(end), step(stride.value_or(1)) {}

  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step;
};

class TensorIndex {
 public:
  using Choice = std::variant<std::nullopt_t, EllipsisType, int64_t, bool, Slice, Tensor>;

  TensorIndex(std::nullopt_t) : choice_(std::in_place_type<std::nullopt_t>, None) {}
  TensorIndex(EllipsisType ellipsis) : choice_(ellipsis) {}
  TensorIndex(const char* ellipsis);
  template <std::integral T>
  TensorIndex(T value)
      : choice_(static_cast<std::conditional_t<std::same_as<T, bool>, bool, int64_t>>(value)) {}
  TensorIndex(Slice slice) : choice_(slice) {}
  /// Integers, or a bool mask.
  TensorIndex(Tensor tensor) : choice_(std::move(tensor)) {}

  const Choice& choice() const { return choice_; }

 private:
  Choice choice_;
};

}  // namespace rote::indexing
#pragma GCC visibility pop
