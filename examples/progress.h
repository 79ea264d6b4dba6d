// Reports training progress: a live bar on a terminal, and otherwise one line for each epoch.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <format>
#include <indicators/progress_bar.hpp>
#include <optional>

#include "stopwatch.h"

class Progress : public Stopwatch {
 public:
  Progress(int epochs, std::int64_t steps_per_epoch)
      : epochs_(epochs), steps_per_epoch_(steps_per_epoch) {}

  /// Call after each step. `global_step` counts from 0 across all epochs.
  void show(std::int64_t global_step, double loss, std::int64_t samples) {
    const std::int64_t step = global_step % steps_per_epoch_ + 1;
    if (step == 1 || !bar_) start_epoch(global_step / steps_per_epoch_);
    ++loss_count_;
    loss_sum_ += loss;
    samples_ += static_cast<double>(samples);
    if (step < steps_per_epoch_ && (!is_terminal_ || seconds() < next_redraw_seconds_)) return;
    next_redraw_seconds_ = seconds() + 0.1;
    bar_->set_option(indicators::option::PostfixText(std::format(
        "loss {:.4f}  {:.0f} samples/s", loss_sum_ / loss_count_, samples_ / seconds())));
    bar_->set_progress(step);
  }

 private:
  void start_epoch(std::int64_t epoch) {
    namespace option = indicators::option;
    bar_.emplace(option::BarWidth(30), option::MaxProgress(steps_per_epoch_),
                 option::PrefixText(std::format("epoch {}/{} ", epoch + 1, epochs_)));
    loss_sum_ = loss_count_ = 0;
  }

  int epochs_;
  std::int64_t steps_per_epoch_;
  double loss_count_ = 0;
  double loss_sum_ = 0;
  double samples_ = 0;
  double next_redraw_seconds_ = 0;
  bool is_terminal_ = isatty(STDOUT_FILENO) != 0;

  std::optional<indicators::ProgressBar> bar_;
};
