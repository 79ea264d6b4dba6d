// The models at their GPU sizes, on the CUDA emulator with all device work skipped.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "bench/training/models.h"
#include "tests/cuda/emulator/control.h"

namespace training {

/// Makes the emulator count work without running it. Call it before the first use of CUDA.
cuda_emulator::Control& start_dry_run();

/// The models that `arguments` name, or all of them if there are no arguments.
std::vector<std::string> select_models(std::span<char*> arguments);

/// Releases the previous model's memory, builds this one, and runs it until its plans are cached.
Step make_warm_model(const std::string& name);

}  // namespace training
