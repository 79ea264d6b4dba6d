#include <algorithm>

#include "gpu.h"
#include "tests/support/attention_cases.h"

using namespace rote;
using namespace rote::test;

namespace {

// The emulator compiles each variant twice, and runs threads sequentially.
int get_trial_count() { return get_emulator() != nullptr ? 4 : 12; }

long count_cudnn_calls(const std::function<void()>& action) {
  return std::ranges::count_if(record_launches(action),
                               [](const auto& entry) { return entry.first.starts_with("cuDNN"); });
}

}  // namespace

TEST_SUITE("attention") {
  TEST_CASE("flash attention in float32 and float64 matches the reference") {
    Random random(1);
    for (int trial = 0; trial < get_trial_count(); ++trial) {
      const auto sample = AttentionCase::make_random(random, 140, trial % 2 == 0 ? 4 : 1);
      if (trial % 3 == 2) check_attention(sample, kCUDA, kFloat64, 1e-12);
      else check_attention(sample, kCUDA, kFloat32, 1e-5, trial % 3 == 1);
    }
  }

  TEST_CASE("flash attention supports heads wider than its tiles") {
    check_attention({.batch = 1, .key_heads = 1, .keys = 70, .width = 136, .value_width = 132},
                    kCUDA, kFloat32, 1e-5);
  }

  TEST_CASE("flash attention drops the same weights as the CPU") {
    check_like_cpu(
        [](const Tensors& x) {
          manual_seed(3);
          return Tensors{scaled_dot_product_attention(x[0], x[0], x[0], {}, 0.5)};
        },
        {Random(1).uniform({2, 3, 21, 4}).to(kFloat32)}, 1e-5);
  }

  TEST_CASE("flash attention in 16 bits matches the reference") {
    const AttentionCase samples[] = {
        {.group_size = 3, .is_causal = true},
        {.mask = MaskKind::Padding, .dropout_p = 0.25},
        {.queries = 37, .keys = 45, .width = 16, .value_width = 16, .mask = MaskKind::Boolean},
        {.group_size = 2, .is_causal = true, .mask = MaskKind::Bias, .dropout_p = 0.25},
        {.mask = MaskKind::LearnedBias, .dropout_p = 0.25}};
    for (const AttentionCase& sample : samples) {
      check_attention(sample, kCUDA, kFloat16, 6e-3);
      if (get_emulator() == nullptr) check_attention(sample, kCUDA, kBFloat16, 5e-2);
    }
    check_attention(samples[1], kCUDA, kBFloat16, 5e-2, true);
  }

  TEST_CASE("masks, dropout and grouped heads stay on cuDNN, without copies" * emulator_only()) {
    const Tensor query = ones({1, 4, 24, 8}, device(kCUDA).dtype(kBFloat16)).requires_grad_();
    const Tensor key = ones({1, 2, 24, 8}, query.options().requires_grad(false));
    const Tensor mask = ones(24, device(kCUDA).dtype(kBool));
    const auto train = [&] {
      scaled_dot_product_attention(query, key, key, mask, 0.1, false, {}, true)
          .backward(query.detach());
    };
    CHECK(count_cudnn_calls(train) == 2);
    CHECK(!launches("identity_formula", train));
  }

  TEST_CASE("gradients match when the query, key and value are slices of one projection") {
    Random random(4);
    const Tensor projection = random.uniform({2, 12, 3, 2, 8}).to(kFloat16);
    const Tensor grad = random.uniform({2, 2, 12, 8}).to(kFloat16);
    const auto compute_gradient = [&](Device device) {
      const Tensor x = projection.to(device).detach().requires_grad_();
      const auto parts = x.permute({2, 0, 3, 1, 4}).unbind(0);
      scaled_dot_product_attention(parts[0], parts[1], parts[2]).backward(grad.to(device));
      return x.grad().cpu();
    };
    CHECK_CLOSE(compute_gradient(kCUDA), compute_gradient(kCPU), 4e-3);
  }

  TEST_CASE("dynamic sequence lengths share cuDNN's graphs") {
    // Only the first few pairs of lengths get graphs of their own.
    const Tensor x = ones({1, 1, 64, 8}, device(kCUDA).dtype(kFloat16));
    const auto attend = [&](Index length) {
      const Tensor prefix = x.narrow(2, 0, length);
      scaled_dot_product_attention(prefix, prefix, prefix);
    };
    for (Index length = 50; length < 59; ++length) attend(length);
    if (get_emulator() != nullptr) {
      const long queries = get_emulator()->heuristic_queries;
      for (Index length = 59; length < 64; ++length) attend(length);
      CHECK(get_emulator()->heuristic_queries == queries);
    }
    check_attention({.batch = 1, .group_size = 2, .queries = 31, .keys = 31, .is_causal = true},
                    kCUDA, kFloat16, 6e-3);
    check_attention(
        {.key_heads = 1, .queries = 33, .keys = 27, .mask = MaskKind::Boolean, .dropout_p = 0.25},
        kCUDA, kFloat16, 6e-3);
  }

  TEST_CASE("decoding splits the keys, and compiles nothing as they grow") {
    Random random(2);
    const Tensor query = random.uniform({1, 6, 1, 16}).to(kBFloat16);
    const Tensor cache = random.uniform({1, 2, 420, 16}).to(kBFloat16);
    long compilations = 0;
    for (const Index length : {129, 130, 257, 420}) {
      check_like_cpu(
          [&](const Tensors& x) {
            const Tensor keys = x[1].narrow(2, 0, length);
            return Tensors{scaled_dot_product_attention(x[0], keys, keys, {}, 0, false, {}, true)};
          },
          {query, cache}, 1e-2);
      if (get_emulator() == nullptr) continue;
      const long total = get_emulator()->compilations + get_emulator()->heuristic_queries;
      if (length > 129) CHECK(total == compilations);
      compilations = total;
    }
  }

  TEST_CASE("inputs outside cuDNN's limits run on Rote's kernel") {
    Random random(3);
    const Tensor x = random.uniform({1, 2, 12, 8}).to(kFloat16);
    const auto attend = [](const Tensors& in) {
      const Tensor one_key = in[0].narrow(2, 0, 1);
      const Tensor odd = in[0].narrow(3, 0, 5);
      return Tensors{scaled_dot_product_attention(in[0], in[0], in[0], {}, 0, false, -0.5),
                     scaled_dot_product_attention(in[0], one_key, one_key),
                     scaled_dot_product_attention(odd, odd, odd)};
    };
    check_like_cpu(attend, {x}, 4e-3);
    if (get_emulator() != nullptr) CHECK(count_cudnn_calls([&] { attend({x.cuda()}); }) == 0);
  }

  TEST_CASE("attention supports long sequences and large batches" *
            doctest::skip(get_emulator() != nullptr)) {
    AttentionCase sample = {1, 1, 2, 700, 700, 64, 64, true, MaskKind::Padding, 0.25};
    check_attention(sample, kCUDA, kFloat32, 2e-5);
    check_attention(sample, kCUDA, kBFloat16, 5e-2);
    check_attention({2, 2, 1, 512, 512, 64, 64, false, MaskKind::Padding, 0.25}, kCUDA, kBFloat16,
                    5e-2);
    const Tensor x = ones({70000, 1, 9, 8}, device(kCUDA).dtype(kFloat16));
    CHECK(scaled_dot_product_attention(x, x, x).equal(x));
  }
}
