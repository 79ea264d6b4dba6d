#include "tests/support/optimizer_cases.h"

using namespace rote;
using namespace rote::test;

TEST_CASE("optimizers follow their formulas, with a step count for each parameter") {
  check_optimizers(kCPU);
}

TEST_CASE("a row without a gradient is not updated, regardless of its momentum") {
  const nn::Embedding table(3, 2, {.sparse = true});
  optim::Adam adam(table.parameters(), {.weight_decay = 0.1});
  Tensor before;
  for (const int row : {0, 1}) {
    before = table.weight.detach().clone();
    adam.zero_grad();
    table(tensor({row})).sum().backward();
    adam.step();
  }
  CHECK_VALUES((table.weight != before).any(1), {0, 1, 0});
}

TEST_CASE("groups have their own settings, which are checked") {
  const Tensors p = {ones(1).requires_grad_(), ones(1).requires_grad_()};
  optim::SGD sgd({p[0]}, {.lr = 0.5});
  sgd.add_param_group({p[1]}, {.lr = 0.25});
  (p[0] + p[1]).backward();
  sgd.step();
  CHECK_VALUES(cat(p), {0.5, 0.75});
  sgd.param_groups()[1].lr = -1;
  CHECK_THROWS_CONTAINING(sgd.step(), "SGD: lr must be at least 0, not -1");
  CHECK_VALUES(cat(p), {0.5, 0.75});
  CHECK_THROWS_CONTAINING(optim::Adam(p).load_state_dict(sgd.state_dict()), "Adam");
}

TEST_CASE("gradients are clipped by total norm or by value") {
  const Tensors p = {ones(1).requires_grad_(), ones(1).requires_grad_(), ones(1)};
  (3 * p[0] - 4 * p[1]).backward();
  CHECK_VALUES(nn::utils::clip_grad_norm_(p, 2.5), 5);
  nn::utils::clip_grad_value_(p, 1.75);
  CHECK_VALUES(cat({p[0].grad(), p[1].grad()}), {1.5, -1.75});
}

TEST_CASE("L-BFGS minimizes the Rosenbrock function") {
  for (const bool uses_line_search : {false, true}) {
    const Tensor p = tensor({-1.2, 1.0}, kFloat64).requires_grad_();
    optim::LBFGS lbfgs({p},
                       {.max_iter = 200, .history_size = 10, .strong_wolfe = uses_line_search});
    lbfgs.step([&] {
      lbfgs.zero_grad();
      Tensor loss = (1 - p[0]).square() + 100 * (p[1] - p[0].square()).square();
      loss.backward();
      return loss;
    });
    CHECK_CLOSE(p, ones(2), 1e-3);
  }
}

TEST_CASE("schedules produce the expected learning rates") {
  using optim::Optimizer;
  const auto collect_rates = [](const std::function<optim::Schedule(Optimizer&)>& make) {
    optim::SGD sgd({ones(1).requires_grad_()}, {.lr = 1});
    Values seen;
    for (optim::Schedule schedule = make(sgd); seen.size() < 5; schedule.step())
      seen.push_back(sgd.param_groups()[0].lr);
    return tensor(seen);
  };
  CHECK_VALUES(collect_rates([](Optimizer& o) { return optim::StepLR(o, 2, 0.5); }),
               {1.0, 1.0, 0.5, 0.5, 0.25});
  CHECK_VALUES(collect_rates([](Optimizer& o) { return optim::CosineAnnealingLR(o, 3); }),
               {1.0, 0.75, 0.25, 0.0, 0.25});
  CHECK_VALUES(
      collect_rates([](Optimizer& o) { return optim::ExponentialLR(o, 0.5).after_warm_up(2); }),
      {0.0, 0.5, 1.0, 0.5, 0.25});
  CHECK_VALUES(collect_rates([](Optimizer& o) {
                 return optim::OneCycleLR(o, 5, 4, {.pct_start = 0.5, .final_div_factor = 1});
               }),
               {0.2, 5.0, 2.6, 0.2, 0.2});

  optim::SGD sgd({ones(1).requires_grad_()}, {.lr = 1});
  optim::ReduceLROnPlateau plateau(sgd, {.factor = 0.5, .patience = 1});
  for (const double loss : {3, 2, 2, 1, 1, 1}) plateau.step(loss);
  CHECK(sgd.param_groups()[0].lr == 0.5);
}

TEST_CASE("a scaler skips a step that overflowed, and adjusts its scale") {
  const Tensor p = ones(1).requires_grad_();
  optim::SGD sgd({p}, {.lr = 0.25});
  GradScaler scaler({.growth_interval = 2});
  Values scales;
  for (const bool is_taken : {false, true, true}) {
    sgd.zero_grad();
    scaler.scale(p.to(kFloat16).to(kFloat32).sum()).backward();
    CHECK(scaler.step(sgd) == is_taken);
    scaler.update();
    scales.push_back(scaler.get_scale());
  }
  CHECK(scales == Values{32768, 32768, 65536});
  CHECK_VALUES(p, {0.5});
}

TEST_CASE("schedules compose with each other and with a rate set by hand, also after loading") {
  struct Run {
    optim::SGD sgd{{ones(1).requires_grad_()}, {.lr = 1}};
    optim::LinearLR linear{sgd, 0.25, 1, 3};
    optim::ExponentialLR exponential{sgd, 0.9};

    double& get_lr() { return sgd.param_groups()[0].lr; }
    double step() { return linear.step(), exponential.step(), get_lr(); }
  };
  Run run;
  CHECK(run.get_lr() == 0.25);
  CHECK(run.step() == doctest::Approx(0.45));
  CHECK(run.step() == doctest::Approx(0.6075));
  run.get_lr() = 3;
  Run resumed;
  resumed.exponential.load_state_dict(run.exponential.state_dict());
  resumed.linear.load_state_dict(run.linear.state_dict());
  CHECK(run.step() == doctest::Approx(3 / 0.75 * 0.9));
  CHECK(resumed.step() == run.get_lr());
}

TEST_CASE("a cosine schedule anneals a changed rate towards its minimum") {
  optim::SGD sgd({ones(1).requires_grad_()}, {.lr = 1});
  optim::CosineAnnealingLR cosine(sgd, 3, 0.1);
  cosine.step();
  sgd.param_groups()[0].lr = 0.4;
  cosine.step();
  CHECK(sgd.param_groups()[0].lr == doctest::Approx(0.2));
}

TEST_CASE("a constant negative metric is a plateau") {
  for (const bool maximize : {false, true}) {
    optim::SGD sgd({ones(1).requires_grad_()}, {.lr = 1});
    optim::ReduceLROnPlateau plateau(sgd, {.maximize = maximize, .factor = 0.5, .patience = 0});
    for (int i = 0; i < 3; ++i) plateau.step(-2);
    CHECK(sgd.param_groups()[0].lr == 0.25);
  }
}

TEST_CASE("weight decay shrinks a bfloat16 weight, also across a save and a clamp") {
  const auto decay = [](bool is_interrupted) {
    const Tensor weight = ones(1, kBFloat16).requires_grad_();
    weight.mutable_grad() = zeros_like(weight);
    optim::AdamW adam({weight}, {.lr = 0.01, .weight_decay = 0.1});
    for (int step = 0; step < 500; ++step) {
      adam.step();
      if (!is_interrupted) continue;
      weight.detach().clamp_(-2, 2);
      const NamedTensors saved = adam.state_dict();
      adam = optim::AdamW({weight});
      adam.load_state_dict(saved);
    }
    return weight.detach();
  };
  CHECK_SAME(decay(false), full({1}, std::pow(0.999, 500), kBFloat16));
  CHECK_SAME(decay(true), decay(false));
}

TEST_CASE("an optimizer's state without master copies loads") {
  const Tensor weight = ones(1, kBFloat16).requires_grad_();
  weight.mutable_grad() = ones_like(weight);
  optim::SGD sgd({weight}, {.lr = 0.25});
  sgd.step();
  NamedTensors saved = sgd.state_dict();
  REQUIRE(std::erase_if(saved, [](const auto& entry) { return entry.first.ends_with("master"); }) ==
          1);
  sgd.load_state_dict(saved);
  sgd.step();
  CHECK_VALUES(weight, {0.5});
}

TEST_CASE("L-BFGS accumulates small steps of a bfloat16 parameter") {
  const Tensor weight = ones(1, kBFloat16).requires_grad_();
  optim::LBFGS lbfgs({weight}, {.lr = 1.0 / 1024, .max_iter = 1});
  const auto run_steps = [&] {
    for (int step = 0; step < 64; ++step) {
      lbfgs.step([&] {
        lbfgs.zero_grad();
        Tensor loss = weight.sum();
        loss.backward();
        return loss;
      });
    }
  };
  run_steps();
  CHECK_VALUES(weight, {0.9375});
  weight.detach().fill_(2);
  run_steps();
  CHECK_VALUES(weight, {1.9375});
}
