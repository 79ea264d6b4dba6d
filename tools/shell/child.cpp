#include "tools/shell/child.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <system_error>

namespace rote_shell {
namespace {

[[noreturn]] void run_child_process(const std::function<bool()>& work, int output) noexcept {
  for (const int signal : {SIGINT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT})
    std::signal(signal, SIG_DFL);
  const rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  const bool succeeded = work();
  std::cout.flush();
  _exit(succeeded ? 0 : 1);
}

std::string read_to_end(int file) {
  std::string text;
  std::array<char, 4096> buffer;
  for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(file, buffer.data(), buffer.size()))) > 0;)
    text.append(buffer.data(), size);
  return text;
}

}  // namespace

ChildResult run_in_child(const std::function<bool()>& work) {
  // Flush first, or both processes would write the buffered output.
  std::cout.flush();
  std::fflush(nullptr);
  std::array<int, 2> pipe_fds;
  if (pipe2(pipe_fds.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot start the compiler");
  const auto [from_child, to_parent] = pipe_fds;
  const pid_t child = fork();
  if (child == 0) run_child_process(work, to_parent);
  const int fork_error = errno;
  close(to_parent);
  std::string output = read_to_end(from_child);
  close(from_child);
  if (child < 0)
    throw std::system_error(fork_error, std::generic_category(), "cannot start the compiler");
  int status = -1;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return {status == 0, std::move(output)};
}

}  // namespace rote_shell
