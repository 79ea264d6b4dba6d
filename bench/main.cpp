// The headline rows: the cost of one call, single ops, and complete training steps.
#include <thread>

#include "harness.h"
#include "steps.h"

using namespace compat;

namespace {

// A row that applies `op` to two tensors of one shape.
template <class Op>
auto make_row(const Shape& shape, Op op, Dtype dtype = tx::kFloat32) {
  return [=] {
    Values values;
    const Tensor a = values.uniform(shape).to(dtype), b = values.uniform(shape).to(dtype);
    return [=] { return op(a, b); };
  };
}

constexpr auto kAdd = [](const Tensor& a, const Tensor& b) { return a + b; };
constexpr auto kSum = [](const Tensor& a, const Tensor&) { return a.sum(); };
constexpr auto kMatmul = [](const Tensor& a, const Tensor& b) { return tx::matmul(a, b); };
constexpr auto kChain = [](const Tensor& a, const Tensor& b) {
  return (a * b + a).sigmoid() * (b - 0.5) + a;
};

auto make_recorded_add() {
  const Tensor w = Values(1).uniform({8}).requires_grad_(), b = Values(2).uniform({8});
  return [=] { return w + b; };
}

void run_call_rows(const Harness& h) {
  h.row("call/add", make_row({8}, kAdd));
  h.row("call/in-place", make_row({8}, [](const Tensor& a, const Tensor& b) { return a.add_(b); }));
  h.row("call/scalar", make_row({8}, [](const Tensor& a, const Tensor&) { return a * 2.5; }));
  h.row("call/view", make_row({8}, [](const Tensor& a, const Tensor&) { return a.view({2, 4}); }));
  h.row("call/sum", make_row({8}, kSum));
  h.row("call/matmul-16", make_row({16, 16}, kMatmul));
  h.row("call/recorded", make_recorded_add);
  h.row("call/backward-100", [] {
    const Tensor w = Values(1).uniform({8}).requires_grad_(),
                 b = Values(2).uniform({8}) * 0.1 + 1.2;
    return [=] {
      Tensor x = w;
      for (int i = 0; i < 50; ++i) x = (x * b).tanh();
      x.sum().backward();
      return w.grad();
    };
  });
  h.row("call/policy-batch-1", [] {
    Model m;
    const Layer a = m.linear(8, 64), b = m.linear(64, 64), c = m.linear(64, 4);
    return [=, x = m.values.uniform({1, 8})] {
      const tx::NoGradGuard inference;
      return c(b(a(x).tanh()).tanh());
    };
  });
  h.row("call/unseen-layout", [] {  // a layout repeats only after 200,000 others
    return [base = Values().uniform({200'002}), n = int64_t{0}]() mutable {
      const Tensor x = base.as_strided({2, 2}, {1 + n++ % 200'000, 1});
      return x + x;
    };
  });
}

// Calls in a process in which a second thread has copied a tensor's handle.
void run_shared_call_rows(const Harness& h) {
  const auto after_sharing = [](const auto& make) {
    return [make] {
      std::thread([shared = Values().uniform({8})] { return shared; }).join();
      return make();
    };
  };
  h.row("call/shared-add", after_sharing(make_row({8}, kAdd)));
  h.row("call/shared-recorded", after_sharing(make_recorded_add));
}

void run_op_rows(const Harness& h) {
  h.row("op/add-16k", make_row({1 << 14}, kAdd));
  h.row("op/add-16m", make_row({1 << 24}, kAdd));
  h.row("op/add-transposed",
        make_row({1024, 1024}, [](const Tensor& a, const Tensor& b) { return a + b.t(); }));
  h.row("op/tanh-64k",
        make_row({1 << 16}, [](const Tensor& a, const Tensor&) { return a.tanh(); }));
  h.row("op/sum-1m", make_row({1 << 20}, kSum));
  h.row("op/softmax",
        make_row({512, 1000}, [](const Tensor& a, const Tensor&) { return a.softmax(1); }));
  h.row("op/chain-1k", make_row({1 << 10}, kChain));
  h.row("op/chain-16m", make_row({1 << 24}, kChain));
  h.row("op/matmul-1024", make_row({1024, 1024}, kMatmul));
}

// Ops large enough to saturate a GPU.
void run_gpu_rows(const Harness& h) {
  using In = const Tensor&;
  const Shape matrix = {1 << 13, 1 << 13};
  h.row("gpu/add", make_row(matrix, kAdd));
  h.row("gpu/add-bfloat16", make_row(matrix, kAdd, tx::kBFloat16));
  h.row("gpu/add-row", make_row(matrix, [](In a, In b) { return a + b[0]; }));
  h.row("gpu/gelu", make_row(matrix, [](In a, In) { return tx::gelu(a); }));
  const Shape tall = {1 << 15, 1 << 13};
  h.row("gpu/sum", make_row(tall, kSum));
  h.row("gpu/sum-rows", make_row(tall, [](In a, In) { return a.sum(1); }));
  h.row("gpu/sum-columns", make_row(tall, [](In a, In) { return a.sum(0); }));
  h.row("gpu/softmax", make_row(matrix, [](In a, In) { return a.softmax(1); }));
  for (const Dtype dtype : {tx::kFloat32, tx::kBFloat16}) {
    const std::string suffix = dtype == tx::kFloat32 ? "" : "-bfloat16";
    h.row("gpu/matmul" + suffix, make_row(matrix, kMatmul, dtype));
    h.row("gpu/attention" + suffix,
          make_row(
              {8, 16, 1024, 64},
              [](In a, In b) { return tx::scaled_dot_product_attention(a, b, b, {}, 0.0, true); },
              dtype));
    h.row("gpu/conv" + suffix, [=] {
      Model m;
      return [x = m.images({64, 256, 56, 56}).to(dtype), w = m.images({256, 256, 3, 3}).to(dtype)] {
        return tx::conv2d(x, w);
      };
    });
  }
}

void run_step_rows(const Harness& h) {
  h.row("step/tiny", [] { return tiny_step(32, 8, 64, 4); });
  h.row("step/tiny-float64", [] { return tiny_step(32, 8, 64, 4, tx::kFloat64); });
  h.row("step/mlp", [] { return mlp_step(128, 784, 256); });
  h.row("step/cnn-nhwc", [] { return cnn_step(64, 1, 28, 32, tx::MemoryFormat::ChannelsLast); });
  h.row("step/cnn-nchw", [] { return cnn_step(64, 1, 28, 32, tx::MemoryFormat::Contiguous); });
  h.row("step/lstm", [] { return lstm_step(64, 16, 32, 128); });
  h.row("step/gpt", [] { return gpt_step(8, 128, 256, 4, 4); });
}

}  // namespace

int main(int argc, char** argv) {
  const Harness harness(argc, argv);
  run_call_rows(harness);
  run_op_rows(harness);
  run_step_rows(harness);
  if (get_device().is_cuda()) run_gpu_rows(harness);
  run_shared_call_rows(harness);
}
