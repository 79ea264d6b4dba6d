#include "child.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace cache_stats {

int run_profiled(std::vector<std::string> command, const std::string& directory,
                 std::chrono::milliseconds interval, const std::function<void()>& on_interval) {
  sigset_t handled_signals;
  sigset_t previous_mask;
  sigemptyset(&handled_signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP})
    sigaddset(&handled_signals, signal);
  // The signals stay blocked, so that a second Ctrl-C cannot truncate the report.
  sigprocmask(SIG_BLOCK, &handled_signals, &previous_mask);
  std::signal(SIGCHLD, SIG_DFL);

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  setenv("ROTE_PROFILE", directory.c_str(), 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &previous_mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int error_code =
      posix_spawnp(&child, arguments[0], nullptr, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (error_code != 0)
    throw SpawnError(error_code, std::generic_category(), "cannot run '" + command[0] + "'");
  // The reports must still be written if standard error is a closed pipe.
  std::signal(SIGPIPE, SIG_IGN);

  const timespec timeout = {interval.count() / 1000, interval.count() % 1000 * 1'000'000};
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal;
    if (sigtimedwait(&handled_signals, &signal, &timeout) < 0) on_interval();
    // Signals from the terminal already reach the child, through its process group.
    else if (signal.si_signo != SIGCHLD && signal.si_code != SI_KERNEL)
      kill(child, signal.si_signo);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace cache_stats
