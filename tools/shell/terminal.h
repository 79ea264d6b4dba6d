#pragma once

#include <sys/ioctl.h>
#include <unistd.h>

namespace rote_shell {

struct TerminalSize {
  int columns = 80;
  int rows = 24;
};

/// Returns the default size if `file` is not a terminal.
inline TerminalSize get_terminal_size(int file = STDOUT_FILENO) {
  winsize size = {};
  if (ioctl(file, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return {};
  return {size.ws_col, size.ws_row};
}

}  // namespace rote_shell
