#include "tools/shell/signals.h"

#include <pthread.h>
#include <rote/amp.h>
#include <rote/grad_mode.h>
#include <rote/interrupt.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <fstream>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <vector>

namespace rote_shell {
namespace {

// The time that user code has to reach an op after Ctrl-C, and then the interval between checks for
// a safe point to siglongjmp from.
constexpr long kGraceNanoseconds = 250'000'000;
constexpr long kRetryNanoseconds = 100'000;

struct AddressRange {
  std::uintptr_t begin;
  std::uintptr_t end;
};

pthread_t prompt_thread;
timer_t timer;
sigjmp_buf prompt_jump_buffer;
std::atomic<int> ctrl_c_count = 0;
std::atomic<bool> is_running = false;
std::vector<AddressRange> jit_code_ranges;

// Cling's JIT code is in the executable mappings that have no backing file.
std::vector<AddressRange> find_jit_code_ranges() {
  std::vector<AddressRange> ranges;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (!line.contains("xp ") || line.find_first_of("/[") != std::string::npos) continue;
    std::size_t dash = 0;
    const std::uintptr_t begin = std::stoull(line, &dash, 16);
    ranges.push_back({begin, std::stoull(line.substr(dash + 1), nullptr, 16)});
  }
  return ranges;
}

void set_timer(long nanoseconds) {
  const itimerspec once = {.it_interval = {}, .it_value = {.tv_sec = 0, .tv_nsec = nanoseconds}};
  timer_settime(timer, 0, &once, nullptr);
}

// Outside JIT code and blocking system calls, the thread may hold a lock, such as malloc's.
bool can_jump_from(const ucontext_t& context) {
  const auto address = static_cast<std::uintptr_t>(context.uc_mcontext.gregs[REG_RIP]);
  const auto contains_address = [&](AddressRange range) {
    return range.begin <= address && address < range.end;
  };
  if (std::ranges::any_of(jit_code_ranges, contains_address)) return true;

  // An interrupted system call has either returned EINTR, or is about to be restarted.
  const auto is_system_call = [](std::uintptr_t instruction) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return std::memcmp(reinterpret_cast<const void*>(instruction), "\x0f\x05", 2) == 0;
  };
  const greg_t call_or_result = context.uc_mcontext.gregs[REG_RAX];
  if (call_or_result == -EINTR) return is_system_call(address - 2);
  const bool is_interruptible =
      call_or_result == SYS_read || (call_or_result == SYS_futex && ctrl_c_count > 1);
  return is_interruptible && is_system_call(address);
}

bool forward_to_prompt_thread(int signal) {
  if (pthread_equal(pthread_self(), prompt_thread) != 0) return false;
  pthread_kill(prompt_thread, signal);
  return true;
}

void write_stderr(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

void on_ctrl_c(int signal, siginfo_t* /*info*/, void* /*context*/) {
  if (forward_to_prompt_thread(signal)) return;
  ++ctrl_c_count;
  if (!is_running) return;
  if (ctrl_c_count > 1 && rote::is_inside_call())
    write_stderr("\nwaiting for an op to finish; Ctrl-\\ ends the shell\n");
  rote::interrupt();
  set_timer(kGraceNanoseconds);
}

void on_timer(int signal, siginfo_t* /*info*/, void* context) {
  if (forward_to_prompt_thread(signal) || !is_running) return;
  if (ctrl_c_count == 1) {
    // Once the exception has been thrown, the code may handle it as it likes.
    if (!rote::cancel_interrupt()) return;
    rote::interrupt();
  }
  if (rote::is_inside_call()) return set_timer(kGraceNanoseconds);
  if (can_jump_from(*static_cast<ucontext_t*>(context))) siglongjmp(prompt_jump_buffer, SIGINT);
  set_timer(kRetryNanoseconds);
}

void on_crash(int signal, siginfo_t* /*info*/, void* /*context*/) {
  if (is_running && pthread_equal(pthread_self(), prompt_thread) != 0 && !rote::is_inside_call())
    siglongjmp(prompt_jump_buffer, signal);
  if (is_running)
    write_stderr("error: the shell cannot recover from a crash in a kernel or on another thread\n");
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void install_handler(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigaddset(&action.sa_mask, SIGINT);
  sigaddset(&action.sa_mask, SIGRTMIN);
  sigaction(signal, &action, nullptr);
}

std::string format_crash_message(int signal) {
  const std::string cause = signal == SIGFPE    ? "an integer was divided by zero"
                            : signal == SIGABRT ? "it aborted"
                            : signal == SIGSEGV ? "a bad pointer, or endless recursion"
                                                : strsignal(signal);
  return "the code crashed: " + cause;
}

class ExecutionGuard {
 public:
  ExecutionGuard() { jit_code_ranges = find_jit_code_ranges(); }
  ~ExecutionGuard() {
    is_running = false;
    set_timer(0);
    rote::cancel_interrupt();
  }
  ExecutionGuard(const ExecutionGuard&) = delete;
  ExecutionGuard& operator=(const ExecutionGuard&) = delete;
};

// Undoes the guards whose destructors a jump has skipped.
void restore_modes(bool is_grad_enabled, std::optional<rote::Dtype> autocast) {
  rote::GradMode::set_enabled(is_grad_enabled);
  alignas(rote::AutocastGuard) std::array<std::byte, sizeof(rote::AutocastGuard)> never_destroyed;
  new (never_destroyed.data()) rote::AutocastGuard(autocast);
}

}  // namespace

void install_signal_handlers() {
  prompt_thread = pthread_self();
  // After a stack overflow, the handler needs an alternate stack.
  static std::array<std::byte, std::size_t{1} << 17> signal_stack;
  const stack_t stack = {
      .ss_sp = signal_stack.data(), .ss_flags = 0, .ss_size = signal_stack.size()};
  sigaltstack(&stack, nullptr);

  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGRTMIN;
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot create a timer");
  install_handler(SIGRTMIN, on_timer);
  install_handler(SIGINT, on_ctrl_c);
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP})
    install_handler(signal, on_crash);
}

bool was_ctrl_c_pressed() { return ctrl_c_count > 0; }

void reset_ctrl_c() { ctrl_c_count = 0; }

void run_interruptibly(const std::function<void()>& code) {
  const bool is_grad_enabled = rote::GradMode::is_enabled();
  const std::optional<rote::Dtype> autocast = rote::autocast_dtype();
  const ExecutionGuard execution_guard;
  if (const int signal = sigsetjmp(prompt_jump_buffer, 1); signal != 0) {
    is_running = false;
    restore_modes(is_grad_enabled, autocast);
    if (signal == SIGINT) throw rote::Interrupted("interrupted");
    throw std::runtime_error(format_crash_message(signal));
  }
  is_running = true;
  if (was_ctrl_c_pressed()) throw rote::Interrupted("interrupted");
  code();
}

}  // namespace rote_shell
