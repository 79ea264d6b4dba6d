// The recurrent modules on a GPU.
#include <algorithm>

#include "gpu.h"
#include "tests/ops/op_info/recurrence.h"

using namespace rote;
using namespace rote::test;

TEST_SUITE("recurrence") {
  TEST_CASE("recurrent modules and cells match a step-by-step reference on the GPU") {
    for (int seed = 0; seed < 8; ++seed) {
      INFO("seed ", seed);
      Random random(seed);
      // Multiples of 8 take vector loads.
      const Index width = seed < 4 ? 8 * random.between(1, 3) : 2 * random.between(0, 9) + 1;
      const RecurrentCase call = sample_recurrent_case(random, kCellKinds[seed % 4], width);
      check_recurrent_module(random, call, kCUDA, kFloat32, 1e-5);
      check_recurrent_cell(random, call, kCUDA, kFloat32, 1e-5);
      if (call.kind == "gru") check_recurrent_module(random, call, kCUDA, kFloat16, 5e-3);
      if (call.kind == "lstm") check_recurrent_module(random, call, kCUDA, kBFloat16, 4e-2);
      if (seed >= 6) check_recurrent_module(random, call, kCUDA, kFloat64, 1e-12);
    }
  }

  TEST_CASE("the fused time step covers an inner axis that takes several iterations") {
    Random random(1);
    for (const auto& [kind, width] : {std::pair("lstm", 260), {"gru", 131}, {"tanh", 133}})
      check_recurrent_module(random, {kind, 2, 3, 1, width}, kCUDA, kFloat32, 1e-5);
  }

  TEST_CASE("a large recurrent GEMM uses the matmul op") {
    Random random(2);
    for (const char* kind : {"gru", "lstm"}) {
      RecurrentCase call = {kind, 2, 16001, 1, 1};
      call.has_state = call.has_lengths = call.kind == "lstm";
      const auto check = [&] { check_recurrent_module(random, call, kCUDA, kFloat64, 1e-11); };
      if (get_emulator() != nullptr) CHECK(launches("CellTimeStep", check));
      else check();
    }
  }

  TEST_CASE("an LSTM takes one launch for each time step, forward and backward" * emulator_only()) {
    const nn::LSTM lstm(8, 8, {.num_layers = 2});
    lstm.to(kCUDA);
    const auto count_launches = [&](Index steps) {
      const Tensor input = ones({steps, 2, 8}, kCUDA);
      lstm.zero_grad();
      return std::ssize(
          record_launches([&] { std::get<0>(lstm.forward(input)).sum().backward(); }));
    };
    const Index short_count = count_launches(2);
    CHECK(short_count <= 2 * 4 + 24);
    CHECK(count_launches(5) - short_count == 3 * 4);
  }

  TEST_CASE("a captured recurrent step is bitwise equal to the eager one") {
    const ScopeExit mode = with_cache_mode(CacheMode::On);
    const nn::LSTM lstm(8, 8);
    lstm.to(kCUDA);
    const auto step = [&](const Tensor& input) {
      const Tensor output = std::get<0>(lstm.forward(input));
      return autograd::grad(output.square().sum(), lstm.cells[0].weight_hh)[0];
    };
    const auto captured = capture(step);
    Random random(3);
    for (int run = 0; run < 5; ++run) {
      const Tensor input = random.uniform({3, 2, 8}).to(kFloat32).cuda();
      CHECK_SAME(captured(input).cpu(), step(input).cpu());
    }
  }

  TEST_CASE("full-size recurrent layers match the reference" *
            doctest::skip(get_emulator() != nullptr)) {
    Random random(4);
    check_recurrent_module(random, {"lstm", 8, 64, 256, 256, {.num_layers = 2}}, kCUDA, kFloat32,
                           2e-5);
    for (const char* kind : {"tanh", "gru", "lstm"}) {
      for (const auto& [batch, width] : {std::pair(37, 328), {200, 776}}) {
        const RecurrentCase call = {kind, 3, batch, 16, width, {}, true, true};
        check_recurrent_module(random, call, kCUDA, kFloat32, 2e-5);
        check_recurrent_module(random, call, kCUDA, kBFloat16, 4e-2);
      }
    }
  }
}
