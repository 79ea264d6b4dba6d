// Returns control from the user's code to the prompt, on Ctrl-C or after a crash.
#pragma once

#include <functional>

namespace rote_shell {

/// Call it on the thread that will run the user's code.
void install_signal_handlers();

/// Whether Ctrl-C has been pressed since `reset_ctrl_c`.
bool was_ctrl_c_pressed();
void reset_ctrl_c();

/// Ctrl-C makes the next op in `code` throw `rote::Interrupted`. If `code` calls no op within a
/// grace period, siglongjmp leaves it without running destructors, and this function throws the
/// same exception. A crash outside an op throws an error that describes it.
void run_interruptibly(const std::function<void()>& code);

}  // namespace rote_shell
