// The recurrent modules on the CPU.
#include "tests/ops/op_info/recurrence.h"

using namespace rote;
using namespace rote::test;

namespace {

Tensor get_hidden(const Tensor& state) { return state; }
Tensor get_hidden(const TensorPair& state) { return std::get<0>(state); }

}  // namespace

TEST_SUITE("recurrence") {
  TEST_CASE("recurrent modules and cells match a step-by-step reference") {
    for (int seed = 0; seed < 48; ++seed) {
      INFO("seed ", seed);
      Random random(seed);
      const RecurrentCase call = sample_recurrent_case(random, kCellKinds[seed % 4],
                                                       random.between(1, seed < 36 ? 20 : 150));
      for (const auto check : {check_recurrent_module, check_recurrent_cell}) {
        check(random, call, kCPU, kFloat64, 1e-12);
        check(random, call, kCPU, kFloat32, 1e-5);
        // Rounding can move relu's input across 0, which changes the gradient by any amount.
        if (call.kind == "relu") continue;
        check(random, call, kCPU, kFloat16, 5e-3);
        check(random, call, kCPU, kBFloat16, 4e-2);
      }
    }
  }

  TEST_CASE("second derivatives flow through an LSTM's output and last state") {
    Random random(1);
    const nn::LSTM lstm(2, 3, {.bidirectional = true});
    lstm.to(kFloat64);
    const Tensor lengths = tensor({3, 1});
    check_second_derivatives(
        [&](const Tensors& x) {
          const auto [output, state] = lstm.forward(x[0], {x[1], x[2]}, lengths);
          return cat(
              {output.flatten(), std::get<0>(state).flatten(), std::get<1>(state).flatten()});
        },
        {random.uniform({3, 2, 2}).requires_grad_(), random.uniform({2, 2, 3}).requires_grad_(),
         random.uniform({2, 2, 3}).requires_grad_(), lstm.cells[1].weight_hh});
  }

  TEST_CASE("with create_graph, the gradient of relu is zero where its input is zero") {
    const nn::RNN rnn(2, 3, {.bias = false, .relu = true});
    const Tensor input = zeros({2, 1, 2}, requires_grad());
    for (const bool create_graph : {false, true}) {
      const Tensor loss = std::get<0>(rnn.forward(input)).sum();
      CHECK_SAME(autograd::grad(loss, input, {}, true, create_graph)[0], zeros({2, 1, 2}));
    }
  }

  TEST_CASE_TEMPLATE("autocast runs a recurrent layer in 16 bits", Layer, nn::RNN, nn::GRU,
                     nn::LSTM) {
    manual_seed(1);
    const Layer layer(3, 8, {.num_layers = 2});
    const Tensor input = Random(1).uniform({4, 2, 3}).to(kFloat32);
    const auto differentiate = [&](std::optional<Dtype> dtype) {
      const AutocastGuard guard(dtype);
      const auto [output, state] = layer.forward(input);
      CHECK(output.dtype() == dtype.value_or(kFloat32));
      CHECK(get_hidden(state).dtype() == output.dtype());
      return autograd::grad(output.sum(), layer.cells[0].weight_hh)[0];
    };
    const Tensor gradient = differentiate(kBFloat16);
    CHECK(gradient.dtype() == kFloat32);
    CHECK_CLOSE(gradient, differentiate(std::nullopt), 3e-2);
  }

  TEST_CASE_TEMPLATE("inference, checkpoints and in-place writes leave a recurrent layer unchanged",
                     Layer, nn::RNN, nn::GRU, nn::LSTM) {
    manual_seed(2);
    const Layer layer(3, 5);
    const Tensor input = Random(2).uniform({4, 2, 3}).to(kFloat32).requires_grad_();
    const auto run = [&](const Tensors& x) { return Tensors{std::get<0>(layer.forward(x[0]))}; };
    const auto differentiate = [&](const Tensor& output) {
      input.mutable_grad() = Tensor();
      output.sum().backward();
      return input.grad();
    };
    const Tensor output = run({input})[0];
    CHECK_SAME((NoGradGuard(), run({input})[0]), output);
    const Tensor expected = differentiate(output * 2);
    CHECK_SAME(differentiate(run({input})[0].mul_(2)), expected);
    CHECK_SAME(differentiate(autograd::checkpoint(run, {input})[0] * 2), expected);
  }

  TEST_CASE("NaN in the padding reaches no result and no gradient") {
    const nn::LSTM lstm(2, 3, {.bidirectional = true});
    const Tensor input = ones({3, 2, 2});
    input[2][1].fill_(NAN);
    const Tensor output = std::get<0>(lstm.forward(input, {}, tensor({3, 2}, kInt32)));
    output.sum().backward();
    CHECK(output.isfinite().all().item<bool>());
    for (const Tensor& parameter : lstm.parameters())
      CHECK(parameter.grad().isfinite().all().item<bool>());
  }

  TEST_CASE("recurrent modules take an empty batch and an input without a batch axis") {
    const nn::GRU gru(2, 3);
    const Tensor output = std::get<0>(gru.forward(ones({4, 0, 2})));
    CHECK(output.sizes() == Shape{4, 0, 3});
    output.sum().backward();
    CHECK_SAME(gru.cells[0].weight_hh.grad(), zeros({9, 3}));
    CHECK_SAME(std::get<1>(gru.forward(ones({4, 2}))),
               std::get<1>(gru.forward(ones({4, 1, 2})))[0]);
    const nn::GRUCell cell(2, 3);
    CHECK_SAME(cell.forward(ones(2), ones(3)), cell.forward(ones({1, 2}), ones({1, 3}))[0]);
  }

  TEST_CASE("recurrence rejects operands of the wrong size") {
    const AttributeStrings gru = {{"kind", "gru"}};
    const Tensor projection = ones({2, 1, 6});
    const Tensor weight = ones({6, 2});
    CHECK_THROWS_CONTAINING(call("recurrence", {projection, ones({6, 3})}, gru), "weight must be");
    CHECK_THROWS_CONTAINING(call("recurrence", {ones({0, 1, 6}), weight}, gru),
                            "steps must be at least 1");
    CHECK_THROWS_CONTAINING(call("recurrence", {projection, weight, Tensor(), ones({2, 2})}, gru),
                            "a state must be [batch, width]");
    CHECK_THROWS_CONTAINING(nn::GRU(2, 3).forward(ones({4, 1, 2}), ones({1, 2, 3})),
                            "the state must be");
  }
}
