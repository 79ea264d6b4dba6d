// The same models and ops at random sizes seeded by ROTE_BENCH_SEED, which no kernel was tuned for.
#include "harness.h"
#include "steps.h"

using namespace compat;

namespace {

void run_op_rows(const Harness& h, Values& sizes) {
  const auto row = [&](const std::string& name, const Shape& a_shape, const Shape& b_shape,
                       auto op) {
    h.row("unseen/" + name, [=] {
      Values values;
      return [=, a = values.uniform(a_shape), b = values.uniform(b_shape)] { return op(a, b); };
    });
  };
  using In = const Tensor&;
  const int64_t m = 200 + sizes.next_below(600);
  const int64_t n = 200 + sizes.next_below(600);
  const int64_t k = 200 + sizes.next_below(600);
  const int64_t narrow_size = 3 + sizes.next_below(9);
  row("add-row", {m, n}, {n}, [](In a, In b) { return a + b; });
  row("mul-narrow", {m * 50, narrow_size}, {m * 50, 1}, [](In a, In b) { return a * b; });
  row("compare", {m, n}, {m, n}, [](In a, In b) { return a > b; });
  row("where", {m, n}, {m, n}, [](In a, In b) { return tx::where(a > 0, a, b); });
  row("to-float16", {m, n}, {1}, [](In a, In) { return a.to(tx::kFloat16); });
  row("add-bfloat16", {m, n}, {n},
      [](In a, In b) { return a.to(tx::kBFloat16) + b.to(tx::kBFloat16); });
  row("sum-rows", {m, n}, {1}, [](In a, In) { return a.sum(1); });
  row("sum-columns", {m, n}, {1}, [](In a, In) { return a.sum(0); });
  row("argmax", {m, n}, {1}, [](In a, In) { return a.argmax(1); });
  row("softmax-columns", {m, n}, {1}, [](In a, In) { return a.softmax(0); });
  row("cat", {m, n}, {m, k}, [](In a, In b) { return tx::cat({a, b}, 1); });
  row("matmul", {m, k}, {k, n}, [](In a, In b) { return tx::matmul(a, b); });
  row("matmul-batched", {m, narrow_size, 20}, {m, 20, 33},
      [](In a, In b) { return tx::matmul(a, b); });
  row("vector-matrix", {k}, {k, 4 * n}, [](In a, In b) { return tx::matmul(a, b); });
  row("matrix-vector", {4 * m, k}, {k}, [](In a, In b) { return tx::matmul(a, b); });
}

void run_step_rows(const Harness& h, Values& sizes) {
  const auto between = [&](int64_t low, int64_t high) {
    return low + sizes.next_below(high - low + 1);
  };
  const int64_t batch = between(9, 70);
  const int64_t in = between(5, 60);
  const int64_t width = between(20, 150);
  const int64_t edge = between(17, 40);
  const int64_t channels = between(10, 40);
  const int64_t length = between(30, 150);
  const int64_t heads = between(2, 5);
  h.row("unseen/step-tiny", [=] { return tiny_step(batch, in, width, 3); });
  h.row("unseen/step-mlp", [=] { return mlp_step(3 * batch, 17 * in, 3 * width); });
  h.row("unseen/step-cnn-nhwc",
        [=] { return cnn_step(batch, 3, edge, channels, tx::MemoryFormat::ChannelsLast); });
  h.row("unseen/step-cnn-nchw",
        [=] { return cnn_step(batch, 3, edge, channels, tx::MemoryFormat::Contiguous); });
  h.row("unseen/step-lstm", [=] { return lstm_step(edge, batch, in, width); });
  h.row("unseen/step-gpt", [=] { return gpt_step(3, length, heads * edge, heads, 2); });
}

}  // namespace

int main(int argc, char** argv) {
  Values sizes = Values::from_environment();
  const Harness harness(argc, argv);
  run_op_rows(harness, sizes);
  run_step_rows(harness, sizes);
}
