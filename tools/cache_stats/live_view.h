// Shows a running program's metrics on standard error: on a terminal in the last rows, below the
// program's output, and otherwise as one line per update.
#pragma once

#include <rote/profile.h>

namespace cache_stats {

class LiveView {
 public:
  LiveView() = default;
  ~LiveView();
  LiveView(const LiveView&) = delete;
  LiveView& operator=(const LiveView&) = delete;

  void show(const rote::Profile& profile);

 private:
  std::string format_summary(const rote::Profile& profile);

  rote::LookupProfile plans_;  // As of the previous update.
  double seconds_ = 0;
  int terminal_rows_ = 0;
  int reserved_rows_ = 0;
};

}  // namespace cache_stats
