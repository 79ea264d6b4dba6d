// Helpers for the tests that need a GPU or the emulator.
#pragma once

#include "tests/cuda/emulator/control.h"
#include "tests/support/support.h"

namespace rote::test {

/// A matmul with an inner dimension this large runs on cuBLASLt, however small its output is.
inline constexpr Index kCublasInnerSize = 2048;

/// Null on a real GPU.
cuda_emulator::Control* get_emulator();

/// Decorator for a test that inspects the emulator's state.
inline doctest::skip emulator_only() { return doctest::skip(get_emulator() == nullptr); }

/// Copies to the GPU, with the same strides and the same offset from an aligned address.
Tensor on_gpu(const Tensor& tensor);
Tensors on_gpu(const Tensors& tensors);

/// Runs `function` on the CPU and on the GPU, and compares every result.
void check_like_cpu(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs,
                    double tolerance = 0);

/// The name and stream of each launch that `action` makes on the emulator.
using LaunchLog = std::vector<std::pair<std::string, void*>>;
LaunchLog record_launches(const std::function<void()>& action);
bool launches(const std::string& text, const std::function<void()>& action);

/// While the returned guard lives, the emulated cuBLASLt and cuDNN find no algorithm.
[[nodiscard]] ScopeExit without_vendors();

}  // namespace rote::test
