// Full-size training steps, written as a user writes them. peer.py has the same models for PyTorch.
#pragma once

#include <rote/rote.h>

#include <functional>
#include <string>

namespace training {

/// Runs one optimizer step and returns its loss.
using Step = std::function<rote::Tensor()>;

/// The first GPU if there is one, and otherwise the CPU.
rote::Device get_device();

struct ModelOptions {
  rote::Device device = get_device();  ///< On the CPU, batches are smaller and autocast is off.
  /// Few and narrow layers and a higher learning rate, so that the emulator can train the model.
  bool is_miniature = false;
};

Step make_model(const std::string& name, const ModelOptions& options = {});

}  // namespace training
