#pragma once

#include <exception>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace rote {

/// The base class of all Rote exceptions. The runtime remains usable after one is thrown.
class Error : public std::exception {
 public:
  explicit Error(std::string message);
  const char* what() const noexcept override;

  /// Rewrites the message as "op: message: operands". Only the first (innermost) call has an
  /// effect.
  void add_op_context(std::string_view op, std::string_view operands);

 private:
  std::string message_;
  bool has_op_context_ = false;
};

/// A dimension or an index outside its range.
class IndexError : public Error {
 public:
  using Error::Error;
};

class OutOfMemoryError : public Error {
 public:
  using Error::Error;
};

}  // namespace rote
#pragma GCC visibility pop
