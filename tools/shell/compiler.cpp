#include "tools/shell/compiler.h"

#include <TInterpreter.h>
#include <TROOT.h>
#include <TSystem.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <regex>
#include <stdexcept>
#include <vector>

namespace rote_shell {
namespace {

namespace fs = std::filesystem;

// Sets an environment variable while ROOT starts, so that the user's subprocesses do not inherit
// it.
class ScopedEnvironmentVariable {
 public:
  ScopedEnvironmentVariable(const char* name, const std::optional<std::string>& value)
      : name_(name) {
    if (const char* previous = std::getenv(name)) previous_ = previous;
    assign(value);
  }
  ~ScopedEnvironmentVariable() { assign(previous_); }
  ScopedEnvironmentVariable(const ScopedEnvironmentVariable&) = delete;
  ScopedEnvironmentVariable& operator=(const ScopedEnvironmentVariable&) = delete;

 private:
  void assign(const std::optional<std::string>& value) const {
    if (value) setenv(name_, value->c_str(), 1);
    else unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> previous_;
};

class StderrSilencer {
 public:
  StderrSilencer() {
    const int null_fd = open("/dev/null", O_WRONLY);
    dup2(null_fd, STDERR_FILENO);
    close(null_fd);
  }
  ~StderrSilencer() {
    dup2(saved_stderr_, STDERR_FILENO);
    close(saved_stderr_);
  }
  StderrSilencer(const StderrSilencer&) = delete;
  StderrSilencer& operator=(const StderrSilencer&) = delete;

 private:
  int saved_stderr_ = dup(STDERR_FILENO);
};

std::vector<std::string> make_compiler_arguments() {
  const std::string directory = get_module_directory();
  std::vector<std::string> arguments = {
      "-nostdinc++",  // Otherwise cling would query a compiler on the PATH for include paths.
      "-I" + directory,
      "-fmodule-map-file=" + directory + "/rote.modulemap",
      "-fprebuilt-module-path=" + directory,
      "-fmodules-prune-interval=0",
      "-fno-finite-loops",  // An empty infinite loop runs until Ctrl-C, and is not removed.
      "-fmacro-backtrace-limit=1",
      "-Werror=return-type",
      "-Werror=deprecated-comma-subscript",  // In C++20, `x[0, 1]` would be `x[1]`.
      "-Wno-unknown-warning-option",
      "-Wno-unused-value",
      "-Wno-return-type-c-linkage",
  };
  const fs::path standard_headers = fs::path(ROTE_CLING_STANDARD_HEADERS);
  for (const char* subdirectory : {"", ROTE_CLING_TARGET, "backward"})
    arguments.push_back("-isystem" + (standard_headers / subdirectory).string());
  return arguments;
}

void start_cling(const std::optional<std::string>& module_cache) {
  if (!fs::exists(ROTE_CLING_STANDARD_HEADERS))
    throw std::runtime_error("the standard headers are missing from " ROTE_CLING_STANDARD_HEADERS);
  const ScopedEnvironmentVariable sysroot("CONDA_BUILD_SYSROOT",
                                          ROTE_CLING_DIR "/" ROTE_CLING_TARGET "/sysroot");
  const ScopedEnvironmentVariable cache("CLING_MODULES_CACHE_PATH", module_cache);
  // With its index of modules ROOT takes twice as long, and may rewrite the index.
  const ScopedEnvironmentVariable no_index("ROOT_USE_GMI", "0");
  TROOT::AddExtraInterpreterArgs(make_compiler_arguments());
  // Disable autoloading of ROOT's own libraries on name lookup.
  gInterpreter->SetClassAutoLoading(0);
  gInterpreter->SetClassAutoparsing(0);
  gSystem->ResetSignals();
  declare("#include <prelude.h>\nusing namespace rote;");
}

}  // namespace

const fs::path& get_module_directory() {
  static const fs::path kDirectory = [] {
    const fs::path program_directory = fs::canonical("/proc/self/exe").parent_path();
    const fs::path built = program_directory / ROTE_MODULE_NAME;
    return fs::exists(built)
               ? built
               : (program_directory / ROTE_BIN_TO_LIB / ROTE_MODULE_NAME).lexically_normal();
  }();
  return kDirectory;
}

bool is_library_header(std::string_view file) {
  return file.starts_with(get_module_directory().native()) || file.starts_with(ROTE_CLING_DIR);
}

void start_compiler() {
  const fs::path module = get_module_directory() / "Rote.pcm";
  if (!fs::exists(module))
    throw std::runtime_error(
        fmt::format("Rote's compiled headers are missing: {}", module.string()));
  start_cling(std::nullopt);
}

void compile_module() { start_cling(get_module_directory()); }

void add_include_directory(const fs::path& directory) {
  gInterpreter->AddIncludePath(fs::absolute(directory).c_str());
}

ChildResult try_compiling(const std::string& code) {
  // The first static initializer exits the child, so that none of `code` runs.
  const std::string dry_run_code =
      "[[gnu::constructor(101)]] static void shell_end_trial() { std::_Exit(0); }\n" + code;
  return run_in_child([&] {
    gInterpreter->Declare(dry_run_code.c_str());
    return false;
  });
}

std::string find_undefined_symbol(const std::string& code, const std::string& function) {
  // Cling reports the unresolved symbol only when it executes the call.
  const ChildResult attempt = run_in_child([&] {
    gInterpreter->Declare(fmt::format("{}\nextern \"C\" void {}();", code, function).c_str());
    gInterpreter->ProcessLine((function + "();").c_str());
    return true;
  });
  static const std::regex kReport("symbol '([^']*)' unresolved");
  std::smatch match;
  return std::regex_search(attempt.output, match, kReport) ? match.str(1) : "";
}

void declare(const std::string& code, bool quiet) {
  std::optional<StderrSilencer> silenced;
  if (quiet) silenced.emplace();
  if (!gInterpreter->Declare(code.c_str())) throw std::runtime_error("the compiler failed");
}

Function find_function(const std::string& name) {
  void* address = gInterpreter->FindSym(name.c_str());
  if (address == nullptr) throw std::runtime_error("the compiled code could not be linked");
  return reinterpret_cast<Function>(address);
}

std::string make_string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?';
    if (is_plain) literal += c;
    else literal += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal + '"';
}

}  // namespace rote_shell
