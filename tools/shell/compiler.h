// Cling, with Rote's headers loaded. ROOT has one interpreter per process.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "tools/shell/child.h"

namespace rote_shell {

/// The directory of Rote's headers and their compiled module, relative to the executable.
const std::filesystem::path& get_module_directory();

/// Whether a file that the compiler names is one of Rote's, ROOT's or the standard headers.
bool is_library_header(std::string_view file);

void start_compiler();
/// Used instead of `start_compiler`: compiles the headers in `get_module_directory`.
void compile_module();

void add_include_directory(const std::filesystem::path& directory);

/// Compiles and links `code` in a forked child, without running it. Cling cannot roll back code
/// that failed: the templates that it instantiated stay invalid for the process lifetime.
ChildResult try_compiling(const std::string& code);

/// Returns the unresolved symbol that `function` in `code` needs, after a link error.
std::string find_undefined_symbol(const std::string& code, const std::string& function);

/// For code that is known to compile. With `quiet`, warnings are dropped.
void declare(const std::string& code, bool quiet = false);

using Function = void (*)();
/// Looks up a function that was declared `extern "C"`.
Function find_function(const std::string& name);

/// A C++ literal with exactly these bytes.
std::string make_string_literal(std::string_view text);

}  // namespace rote_shell
