#define DOCTEST_CONFIG_IMPLEMENT
#include <dlfcn.h>

#include <algorithm>

#include "gpu.h"

namespace rote::test {

cuda_emulator::Control* get_emulator() {
  static const auto find =
      reinterpret_cast<decltype(&emulator_control)>(dlsym(RTLD_DEFAULT, "emulator_control"));
  return find != nullptr ? find() : nullptr;
}

Tensor on_gpu(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  const Index offset = tensor.storage_offset();
  const Tensor memory = tensor.detach().as_strided(offset + tensor.spec().span(), 1, 0).cuda();
  return memory.as_strided(tensor.sizes(), tensor.strides(), offset).detach();
}

Tensors on_gpu(const Tensors& tensors) {
  Tensors moved;
  for (const Tensor& tensor : tensors) moved.push_back(on_gpu(tensor));
  return moved;
}

void check_like_cpu(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs,
                    double tolerance) {
  const Tensors actual = function(on_gpu(inputs));
  const Tensors expected = function(inputs);
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO("result ", i);
    CHECK(actual[i].is_cuda());
    CHECK(actual[i].dtype() == expected[i].dtype());
    CHECK(actual[i].spec().same_layout(expected[i].spec()));
    CHECK_CLOSE(actual[i].cpu(), expected[i], tolerance);
  }
}

LaunchLog record_launches(const std::function<void()>& action) {
  get_emulator()->logs_launches = true;
  const ScopeExit stopped([] { get_emulator()->logs_launches = false; });
  action();
  return std::exchange(get_emulator()->launch_log, {});
}

bool launches(const std::string& text, const std::function<void()>& action) {
  return std::ranges::any_of(record_launches(action),
                             [&](const auto& entry) { return entry.first.contains(text); });
}

ScopeExit without_vendors() {
  const auto set = [](bool decline) {
    finalize(kCUDA);
    get_emulator()->vendors_decline = decline;
  };
  set(true);
  return ScopeExit([=] { set(false); });
}

}  // namespace rote::test

int main(int argc, char** argv) try {
  constexpr int kSkipped = 77;
  const cuda_emulator::Control* emulator = rote::test::get_emulator();
  if (!rote::cuda::is_available()) {
    std::cout << "skipped: "
              << rote::test::capture_error_message([] { rote::empty(1, rote::kCUDA); }) << '\n';
    return emulator != nullptr ? 1 : kSkipped;
  }
  const int status = doctest::Context(argc, argv).run();
  if (emulator == nullptr) return status;
  std::cout << "the emulator compiled " << emulator->compilations << " kernels and ran "
            << emulator->launches << " launches\n";
  for (const std::string& violation : emulator->violations)
    std::cout << "violation: " << violation << '\n';
  return emulator->violations.empty() ? status : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
