// Random programs with host control flow, views, aliases, in-place writes, borrowed memory, threads
// and exceptions, which must leave the same state with and without `capture`.
#pragma once

#include <thread>

#include "tests/support/sequence_cases.h"

namespace rote::test {

class RandomStep {
 public:
  /// All tensors have `side` x `side` elements.
  RandomStep(std::uint64_t seed, Device device, Dtype dtype, Index side, Index length)
      : seed_(seed), side_(side), length_(length), host_values_(side * side, 0.25F) {
    Random random(seed);
    const auto make_tensor = [&] { return random.uniform({side, side}).to(device, dtype); };
    for (Tensor& variable : variables_) variable = make_tensor();
    weight_ = make_tensor().requires_grad_();
    batches_ = random.uniform({8, side, side}).to(device, dtype);
  }

  /// Every call runs the same statements, some of which depend on `call_index` or on values.
  void run(int call_index) {
    Random random(seed_);
    std::array<Tensor, 3> locals = {variables_[0], variables_[1] * 2, batches_[call_index % 8]};
    const auto select = [&]() -> Tensor& {
      const Index index = random.between(0, 8);
      return index < 3 ? variables_[index] : locals[index % 3];
    };
    for (Index i = 0; i < length_; ++i) {
      Tensor& target = select();
      const Tensor& x = select();
      const Tensor& y = select();
      run_statement(random.between(0, 31), call_index, target, x, y);
    }
  }

  Tensors get_state() const {
    Tensors state = {weight_.detach(), batches_, tensor(observations_), get_rng_state()};
    state.append_range(variables_);
    if (weight_.grad().defined()) state.push_back(weight_.grad());
    for (Tensor& tensor : state) tensor = tensor.cpu().clone();
    return state;
  }

 private:
  void run_statement(Index kind, int call_index, Tensor& target, const Tensor& x, const Tensor& y) {
    const Index half = side_ / 2;
    const auto observe = [&](const Tensor& values) {
      return observations_.emplace_back(values.amax().item<double>());
    };
    const std::function<void()> statements[] = {
        [&] { target = (x * y + 0.1 * call_index).tanh(); },
        [&] { target = where((x > 0) & (y < 0.5), x.sin(), y * 0.5); },
        [&] { target = x.t(); },
        [&] { target = x.detach(); },
        [&] { target = (x.reshape(-1) * 0.5).view({side_, side_}) + y[1]; },
        [&] { target = (x - (y * y).amax(1, true)).sigmoid(); },
        [&] { target = x.to(kBFloat16).mul(3).to(x.dtype()).cos(); },
        [&] { target = x.to(kFloat64).exp().to(x.dtype()).clamp(-1, 1); },
        [&] { target = matmul(x, y).tanh(); },
        [&] { target = dropout(x * 0.5, 0.5, true) + rand_like(y); },
        [&] { target.mul_(0.5).add_(x * 0.25); },
        [&] { target.copy_(x.t() * 0.5); },
        [&] { target.slice(0, 1).add_(x.slice(0, 0, -1)).mul_(0.5); },
        [&] { target.slice(1, 0, half).copy_(y.slice(1, half, 2 * half).neg()); },
        [&] { target[call_index % side_] = 0.5; },
        [&] { target.zero_().sub_(x); },
        [&] { tanh_out(target, x + y); },
        [&] { std::ignore = (x + y).exp(); },
        [&] { target = call_index % 2 == 0 ? x * 0.5 : y.abs(); },
        [&] { target = observe(x * y) > 0.5 ? x * 0.5 : y.cos(); },
        [&] {
          const Tensor borrowed = from_blob(host_values_.data(), {side_, side_});
          const Tensor before = borrowed.to(x.options()) * x;
          host_values_[1] += 0.125F;
          target = (before + borrowed.to(x.options())).tanh();
        },
        [&] {
          const Tensor values = (x * 0.5).to(kCPU, kFloat32);
          auto* data = values.data_ptr<float>();
          const Tensor before = values * 0.5;
          data[1] = 0.75F;
          values.mul_(0.5);
          observations_.push_back(data[2]);
          target = (before + values).to(x.options());
        },
        [&] {
          const Tensor pending = x * y;
          std::thread([&] { target.copy_(pending.sin()); }).join();
        },
        [&] {
          try {
            const Tensor scaled = x * 0.5;
            const Index index = call_index % 3 == 0 ? side_ : 0;
            target.add_(scaled.cpu().index_select(0, tensor({index})).to(x.device())).mul_(0.5);
          } catch (const IndexError&) {
            observations_.push_back(-1);
          }
        },
        [&] {
          if (call_index == 4) throw Error("thrown by the program");
        },
        [&] { ((x * weight_).tanh() * y + weight_.sigmoid()).backward(y.clone()); },
        [&] {
          if (!weight_.grad().defined()) return;
          const NoGradGuard no_grad;
          weight_.sub_(weight_.grad().tanh() * 0.1);
          autograd::clear_grad(weight_);
        },
        [&] { uncaptured([&] { target = x * 0.5; }); }};
    statements[kind % std::ssize(statements)]();
  }

  std::uint64_t seed_;
  Index side_;
  Index length_;
  std::vector<float> host_values_;
  std::vector<double> observations_ = {0};
  std::array<Tensor, 3> variables_;
  Tensor weight_;
  Tensor batches_;
};

inline void check_random_program(std::uint64_t seed, Device device, Dtype dtype, Index side,
                                 Index length) {
  INFO("seed ", seed);
  const auto run_calls = [&](const auto& wrap) {
    RandomStep program(seed, device, dtype, side, length);
    const auto step = wrap([&](int call_index) { program.run(call_index); });
    manual_seed(seed);
    int exception_count = 0;
    for (int call_index = 0; call_index < 9; ++call_index) {
      try {
        step(call_index);
      } catch (const Error& error) {
        CHECK(std::string_view(error.what()) == "thrown by the program");
        ++exception_count;
      }
    }
    Tensors state = program.get_state();
    state.push_back(tensor(exception_count));
    return state;
  };
  check_all_same(run_calls([](const auto& step) { return capture(step); }),
                 run_calls(std::identity()));
}

}  // namespace rote::test
