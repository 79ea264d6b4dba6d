#include "rote/error.h"

#include <fmt/format.h>

#include <utility>

#include "base/fail.h"

namespace rote {

Error::Error(std::string message) : message_(std::move(message)) {}

const char* Error::what() const noexcept { return message_.c_str(); }

void Error::add_op_context(std::string_view op, std::string_view operands) {
  if (std::exchange(has_op_context_, true)) return;
  message_ = fmt::format("{}: {}{}{}", op, message_, operands.empty() ? "" : ": ", operands);
}

std::string format_erased(fmt::string_view format, fmt::format_args args) {
  return fmt::vformat(format, args);
}

}  // namespace rote
