// Checks each fused optimizer against its formula written with plain ops, on any device.
#pragma once

#include "support.h"

namespace rote::test {

// A reference update. `g` is the gradient, `state` holds three zero-initialized tensors, and `step`
// starts at 1.
using Formula = std::function<void(Tensor& value, Tensor g, Tensors& state, int step)>;

template <class Optimizer, class Options>
void check_formula(Device device, const Options& options, const Formula& formula) {
  Random random(1);
  Tensors values = {random.uniform({70, 9}), random.uniform({3})};
  const Tensors parameters = {random.make_noncontiguous(values[0]).to(device).requires_grad_(),
                              values[1].clone().to(device).requires_grad_()};
  Optimizer optimizer(parameters, options);
  std::vector<Tensors> state(2);
  std::vector<int> steps(2);
  for (int step = 0; step < 6; ++step) {
    optimizer.zero_grad();
    for (std::size_t i = 0; i < (step % 3 == 1 ? 1U : 2U); ++i) {
      while (state[i].size() < 3) state[i].push_back(zeros_like(values[i]));
      const Tensor g = random.uniform(values[i].sizes().vec());
      parameters[i].mutable_grad() = g.to(device);
      formula(values[i], g, state[i], ++steps[i]);
    }
    optimizer.step();
  }
  for (std::size_t i = 0; i < 2; ++i) CHECK_CLOSE(parameters[i].cpu(), values[i], 1e-12);
}

inline void check_formulas(Device device) {
  using namespace optim;
  check_formula<SGD>(device, SGDOptions{.lr = 0.1, .weight_decay = 0.2, .maximize = true},
                     [](Tensor& p, const Tensor& g, Tensors&, int) { p -= 0.1 * (0.2 * p - g); });
  check_formula<SGD>(device, SGDOptions{.lr = 0.1, .momentum = 0.9, .dampening = 0.5},
                     [](Tensor& p, const Tensor& g, Tensors& state, int step) {
                       p -= 0.1 * (state[0] = step == 1 ? g : 0.9 * state[0] + 0.5 * g);
                     });
  check_formula<SGD>(device, SGDOptions{.lr = 0.1, .momentum = 0.9, .nesterov = true},
                     [](Tensor& p, const Tensor& g, Tensors& state, int) {
                       p -= 0.1 * (g + 0.9 * (state[0] = 0.9 * state[0] + g));
                     });
  const auto compute_adam_update = [](const Tensor& g, Tensors& state, int step, bool amsgrad) {
    state[0] = 0.8 * state[0] + 0.2 * g;
    state[1] = 0.9 * state[1] + 0.1 * g * g;
    state[2] = amsgrad ? maximum(state[2], state[1]) : state[1];
    return 0.01 * state[0] / (1 - std::pow(0.8, step)) /
           ((state[2] / (1 - std::pow(0.9, step))).sqrt() + 1e-3);
  };
  check_formula<Adam>(device, AdamOptions{0.01, {0.8, 0.9}, 1e-3, 0.1},
                      [&](Tensor& p, const Tensor& g, Tensors& state, int step) {
                        p -= compute_adam_update(g + 0.1 * p, state, step, false);
                      });
  check_formula<AdamW>(device, AdamWOptions{0.01, {0.8, 0.9}, 1e-3, 0.1, true},
                       [&](Tensor& p, const Tensor& g, Tensors& state, int step) {
                         p = 0.999 * p - compute_adam_update(g, state, step, true);
                       });
  check_formula<Adagrad>(device, AdagradOptions{.lr_decay = 0.5, .initial_accumulator_value = 2},
                         [](Tensor& p, const Tensor& g, Tensors& state, int step) {
                           p -= 0.01 / (0.5 + 0.5 * step) * g /
                                (((state[0] += g * g) + 2).sqrt() + 1e-10);
                         });
  for (const bool is_full : {false, true}) {
    check_formula<RMSprop>(
        device, RMSpropOptions{.momentum = is_full ? 0.5 : 0, .centered = is_full},
        [&](Tensor& p, const Tensor& g, Tensors& state, int) {
          state[0] = 0.99 * state[0] + 0.01 * g * g;
          if (is_full) state[1] = 0.99 * state[1] + 0.01 * g;
          p -= 0.01 * (state[2] = (is_full ? 0.5 : 0) * state[2] +
                                  g / ((state[0] - state[1].square()).sqrt() + 1e-8));
        });
  }
}

// A row-sparse gradient updates like a dense one if the same rows have a gradient in every step.
template <class Optimizer>
void check_row_updates(Device device) {
  const Tensor start = Random(1).uniform({9, 5}).to(device);
  const auto train_table = [&](bool sparse) {
    const nn::Embedding table(9, 5, {.sparse = sparse});
    table.weight.set_data(start.clone());
    Optimizer optimizer(table.parameters(), {.lr = 0.1});
    for (int step = 0; step < 3; ++step) {
      optimizer.zero_grad();
      for (const Index row : {2, 7})
        table(tensor({Index{4}, row, row}, device)).sin().sum().backward();
      CHECK(table.weight.grad().is_sparse() == sparse);
      CHECK(nn::utils::clip_grad_norm_(table.parameters(), 0.5).item<double>() > 0.5);
      optimizer.step();
    }
    return table.weight.cpu();
  };
  CHECK_CLOSE(train_table(true), train_table(false), 1e-12);
}

// Parameters with gradients of many sizes, some of them unaligned or strided.
inline Tensors make_parameters_with_grads(Random& random, Device device, ArrayRef<Dtype> dtypes,
                                          int count) {
  Tensors parameters;
  for (int i = 0; i < count; ++i) {
    const Index size = i < 2 ? random.between(9000, 20000) : random.between(0, 40);
    const Tensor memory = random.uniform({2 * size + 1}).to(device, dtypes[i % dtypes.size()]);
    const Tensor grad = i % 3 == 0   ? memory.narrow(0, 0, size)
                        : i % 3 == 1 ? memory.narrow(0, 1, size)
                                     : memory.slice(0, 0, 2 * size, 2);
    parameters.push_back(grad.clone().requires_grad_());
    parameters.back().mutable_grad() = grad;
  }
  return parameters;
}

inline Tensor join_grads(const Tensors& parameters) {
  Tensors grads;
  for (const Tensor& parameter : parameters) grads.push_back(parameter.grad().cpu().to(kFloat64));
  return cat(grads);
}

inline void check_clipping(Device device, ArrayRef<Dtype> dtypes, int count, double tolerance) {
  Random random(count);
  Tensors parameters = make_parameters_with_grads(random, device, dtypes, count);
  Tensors repeated = parameters;
  repeated.push_back(parameters[0]);
  for (const double norm_type : {2.0, 3.0, double{INFINITY}}) {
    INFO("norm_type ", norm_type);
    const Tensor before = join_grads(parameters);
    const auto norm = before.norm(norm_type).item<double>();
    CHECK_CLOSE(nn::utils::clip_grad_norm_(repeated, 2 * norm, norm_type).cpu(),
                tensor(norm, kFloat64), 1e-6);
    CHECK_SAME(join_grads(parameters), before);
    nn::utils::clip_grad_norm_(repeated, 0.75 * norm, norm_type);
    CHECK_CLOSE(join_grads(parameters), 0.75 * before, tolerance);
  }
  const Tensor clamped = join_grads(parameters).clamp(-0.125, 0.125);
  nn::utils::clip_grad_value_(parameters, 0.125);
  CHECK_SAME(join_grads(parameters), clamped);
}

inline void check_zero_norm_and_nan(Device device) {
  const Tensors parameters = {ones(2, device).requires_grad_(), ones(2, device).requires_grad_()};
  parameters[0].mutable_grad() = ones(2, device);
  parameters[1].mutable_grad() = zeros(2, device);
  CHECK_VALUES(nn::utils::clip_grad_norm_(parameters, 9, 0).cpu(), 1);
  parameters[1].grad()[1].fill_(NAN);
  CHECK(nn::utils::clip_grad_norm_(parameters, 9, INFINITY).isnan().item<bool>());
  CHECK(parameters[0].grad().isnan().all().item<bool>());
}

inline void check_unscaling(Device device) {
  // With a scale of 0.5, a finite float16 gradient overflows while it is unscaled.
  for (const auto& [scale, injected_value, is_finite] :
       {std::tuple(4.0, 0.5, true), std::tuple(4.0, double{NAN}, false),
        std::tuple(1.0, double{INFINITY}, false), std::tuple(0.5, 60000.0, false)}) {
    INFO("scale ", scale, ", injected value ", injected_value);
    Random random(3);
    const Tensors parameters = make_parameters_with_grads(random, device, {kFloat16, kFloat32}, 5);
    parameters[0].grad()[-1].fill_(injected_value);
    const Tensor expected = join_grads(parameters) / scale;
    optim::SGD sgd(parameters, {.lr = 0.5});
    GradScaler scaler({.init_scale = scale});
    CHECK(scaler.step(sgd) == is_finite);
    if (is_finite) CHECK_CLOSE(join_grads(parameters), expected, 1e-7);
  }
}

// Covers tensors that span several blocks, and more tensors than fit in one kernel launch.
inline void check_many_updates(Device device, Dtype dtype, int count, double tolerance) {
  Random random(count);
  const Tensors parameters = make_parameters_with_grads(random, device, dtype, count);
  const Tensor grads = join_grads(parameters);
  optim::Adam(parameters, {.lr = 0.5, .eps = 1}).step();
  Tensors values;
  for (const Tensor& parameter : parameters) values.push_back(parameter.detach().cpu());
  CHECK_CLOSE(cat(values), grads - 0.5 * grads / (grads.abs() + 1), tolerance);
}

// With gradients that do not depend on it, a 16-bit parameter is the float32 one, rounded.
template <class Optimizer, class Options>
void check_small_updates(Device device, Dtype dtype, const Options& options, bool is_sparse) {
  INFO(dtype, is_sparse ? ", row-sparse" : ", dense");
  Random random(2);
  Tensors narrow;
  Tensors wide;
  for (const Shape& shape : {Shape{3, 700}, Shape{5, 1}}) {
    const Tensor start = random.make_noncontiguous(random.uniform(shape, 1, 2).to(dtype));
    narrow.push_back(start.to(device).requires_grad_());
    wide.push_back(start.detach().to(device, kFloat32).requires_grad_());
  }
  Optimizer narrow_optimizer(narrow, options);
  Optimizer wide_optimizer(wide, options);
  for (int step = 0; step < 24; ++step) {
    for (std::size_t i = 0; i < narrow.size(); ++i) {
      const Tensor grad = random.uniform(narrow[i].sizes().vec(), 0.5, 1).to(device, dtype);
      grad[step % 3].zero_();
      narrow[i].mutable_grad() = is_sparse ? grad.to_row_sparse() : grad;
      wide[i].mutable_grad() = narrow[i].grad().to(kFloat32);
      if (step != 10) continue;
      for (const Tensor& parameter : {narrow[i], wide[i]}) parameter.detach()[1].zero_();
    }
    narrow_optimizer.step();
    wide_optimizer.step();
  }
  for (std::size_t i = 0; i < narrow.size(); ++i)
    CHECK_SAME(narrow[i].cpu(), wide[i].to(dtype).cpu());
}

inline void check_small_updates(Device device) {
  using namespace optim;
  for (const bool is_sparse : {false, true}) {
    check_small_updates<SGD>(device, kFloat16, SGDOptions{.lr = 2e-4}, is_sparse);
    check_small_updates<AdamW>(device, kBFloat16, AdamWOptions{.amsgrad = true}, is_sparse);
  }
}

inline void check_optimizers(Device device) {
  check_small_updates(device);
  check_clipping(device, kFloat32, 300, 1e-6);
  check_clipping(device, {kBFloat16, kFloat64, kFloat32}, 9, 4e-3);
  check_zero_norm_and_nan(device);
  check_unscaling(device);
  check_many_updates(device, kFloat32, 120, 1e-6);
  check_many_updates(device, kBFloat16, 5, 4e-3);
  check_formulas(device);
  check_row_updates<optim::SGD>(device);
  check_row_updates<optim::Adagrad>(device);
  check_row_updates<optim::Adam>(device);
}

}  // namespace rote::test
