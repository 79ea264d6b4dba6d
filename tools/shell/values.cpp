// The parts of printing a value that need not be compiled at the prompt.
#include <cxxabi.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/shell/prelude.h"
#include "tools/shell/scopes.h"

namespace rote_shell {
namespace {

std::string format_dtype_and_shape(const rote::Tensor& tensor) {
  return streamed(tensor.scalar_type()) + streamed(tensor.sizes());
}

}  // namespace

std::string demangled(const char* name) {
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : name;
}

std::string quoted_text(std::string_view text) { return fmt::format("{:?}", text); }

std::string number_text(float value) { return fmt::format("{}", value); }

std::string number_text(double value) { return fmt::format("{}", value); }

std::string opaque_text(const std::type_info& type) {
  const std::string name = Scopes::strip_scope_names(demangled(type.name()));
  const bool is_lambda = name.contains("$_") || name.ends_with(")#1}");
  return is_lambda ? "<function>" : '<' + name + '>';
}

std::string list_text(std::string_view brackets, const std::vector<std::string>& items) {
  constexpr std::size_t kMaxShortItemLength = 24;
  constexpr std::size_t kMaxLineLength = 78;
  std::string text = fmt::format("{}", fmt::join(items, ", "));
  const auto is_short = [](const std::string& item) { return item.size() <= kMaxShortItemLength; };
  if (text.contains('\n') ||
      (text.size() > kMaxLineLength && !std::ranges::all_of(items, is_short))) {
    text.clear();
    for (const char c : fmt::format("{}", fmt::join(items, ",\n")))
      text += c == '\n' ? "\n " : std::string(1, c);
  }
  return brackets[0] + text + brackets[1];
}

std::string written_text(void (*write)(std::ostream&, const void*), const void* value) {
  std::ostringstream text;
  write(text, value);
  return text.str();
}

void print_line(const std::string& text) {
  std::cout << text << (text.ends_with('\n') ? "" : "\n");
}

void list_contents(std::string_view name, const rote::Tensor& tensor) {
  std::cout << name << ": " << format_dtype_and_shape(tensor) << '\n';
}

void list_contents(std::string_view name, const rote::NamedTensors& tensors) {
  if (tensors.empty()) std::cout << name << ": no tensors\n";
  for (const auto& [key, tensor] : tensors)
    list_contents(fmt::format("{}[{:?}]", name, key), tensor);
}

void check_exit_status(int status) {
  if (status != 0) throw std::runtime_error(fmt::format("main returned {}", status));
}

}  // namespace rote_shell
