// Ordinary training loops give the same results with and without `capture`.
#include "tests/support/sequence_cases.h"

using namespace rote;
using namespace rote::test;

namespace {

using In = const Tensor&;

// With this batch, the activations are large enough to be deferred.
constexpr Index kBatchSize = 128;
constexpr Index kWidth = 64;

struct Model {
  Tensor compute_loss(In x) const { return (dropout(layer(x) * 1.5).tanh() * x).square().mean(); }
  void update(In loss) {
    sgd.zero_grad();
    loss.backward();
    sgd.step();
  }

  nn::Linear layer{kWidth, kWidth};
  nn::Dropout dropout{0.2};
  optim::SGD sgd{layer.parameters(), {.lr = 0.1, .momentum = 0.9}};
  int step_index = 0;
  double scale = 1;
  Tensor carried = zeros({kBatchSize, kWidth});
};

// `step` is captured, and `between` runs after each call with its result.
void check_loop(const std::function<Tensor(Model&, In)>& step,
                const std::function<void(Model&, In)>& between = {}) {
  const auto run_loop = [&](const auto& wrap) {
    manual_seed(1);
    Model model;
    const auto wrapped = wrap([&](In x) { return step(model, x); });
    Tensors state;
    for (; model.step_index < 12; ++model.step_index) {
      const Tensor result = wrapped(randn({kBatchSize, kWidth}));
      if (between) between(model, result);
      state.push_back(result.detach().clone());
    }
    state.append_range(model.layer.parameters());
    state.push_back(model.carried);
    return state;
  };
  const Tensors expected = run_loop(std::identity());
  const Tensors actual = run_loop([](const auto& function) { return capture(function); });
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK_CLOSE(actual.at(i), expected[i], 1e-5);
}

Tensor train_step(Model& model, In x) {
  Tensor loss = model.compute_loss(x * model.scale);
  model.update(loss);
  return loss;
}

}  // namespace

TEST_CASE("a captured training step is bitwise equal to the eager one after any change of state") {
  const std::function<void(TrainingFixture&)> changes[] = {
      [](TrainingFixture& t) { t.adam.param_groups()[0].weight_decay = 0.5; },
      [](TrainingFixture& t) { t.net.eval(); },
      [](TrainingFixture& t) {
        t.net.parameters()[0].set_data(t.net.parameters()[0].detach() * 2);
      },
      [](TrainingFixture& t) {
        t.net.parameters()[0].register_hook([](In grad) { return grad * 3; });
      },
      [](TrainingFixture& t) { t.net.register_forward_hook([](In, In out) { return out * 2; }); },
      [](TrainingFixture& t) { t.adam.load_state_dict(t.adam.state_dict()); },
      [](TrainingFixture&) { finalize(kCPU); }};
  for (const auto& change : changes) {
    INFO("change ", &change - changes);
    const auto run_training = [&](bool is_captured) {
      TrainingFixture fixture(kCPU, 20);
      return train(fixture, is_captured, 10, [&](int step) {
        if (step == 6) change(fixture);
      });
    };
    check_all_same(run_training(true), run_training(false));
  }
}

TEST_CASE("a captured step follows its branches, counters and outside values") {
  check_loop([](Model& model, In x) {
    Tensor loss = model.compute_loss(x);
    loss.backward();
    if (model.step_index % 4 == 3) model.sgd.step(), model.sgd.zero_grad();
    return loss;
  });
  check_loop([](Model& model, In x) {
    model.carried = (model.carried * 0.5 + model.layer(x)).tanh().detach();
    return train_step(model, model.carried.mean().item<double>() > 0 ? x : model.carried);
  });
  check_loop(train_step, [](Model& model, In) { model.scale *= 0.9; });
  check_loop(train_step, [](Model& model, In) { model.dropout.p += 0.05; });
  check_loop(train_step, [](Model& model, In) { model.dropout.train(model.step_index % 3 == 0); });
  check_loop([](Model& model, In x) { return model.layer(x * 2) * 2 + 1; },
             [](Model& model, In) { model.layer = nn::Linear(kWidth, kWidth); });
}

TEST_CASE("a captured forward pass can be differentiated outside it") {
  check_loop([](Model& model, In x) { return model.compute_loss(x); },
             [](Model& model, In loss) { model.update(loss + model.layer.weight.square().sum()); });
}

TEST_CASE("a bad index in a captured step throws at its call") {
  check_loop([](Model& model, In x) {
    model.sgd.zero_grad();
    try {
      const Tensor labels = full(kBatchSize, model.step_index % 4 == 3 ? kWidth : 0, kInt64);
      cross_entropy(model.layer(x * 2) * 2, labels).backward();
    } catch (const IndexError&) {
      model.carried.add_(1);
    }
    model.sgd.step();
    return model.layer.bias;
  });
  const auto step = capture([](In x) { return (7 % (x + 1)).neg(); });
  for (int i = 0; i < 4; ++i) CHECK(step(ones(1 << 14, kInt64)).sum().item<Index>() == -(1 << 14));
  CHECK_THROWS_CONTAINING(step(-ones(1 << 14, kInt64)), "integer division by zero");
}

TEST_CASE("host reads, sparse gradients, scalers and checkpoints work in a captured step") {
  const std::function<Tensor(Model&, In)> losses[] = {
      [](Model& model, In x) {
        const Tensor values = model.layer(x) * 2;
        return values.masked_select(values > 0).mean() * to_string(values + 1).size() / 100;
      },
      [](Model& model, In x) { return (model.layer(x) * 0.01 + 1).cumprod(1).mean(); },
      [](Model& model, In x) {
        const Tensor indices = randint(kWidth, {kBatchSize});
        return (embedding(model.layer.weight, indices, 0, false, model.step_index % 2 == 0) * x)
            .tanh()
            .mean();
      },
      [](Model& model, In x) {
        return autograd::checkpoint([&](In input) { return model.compute_loss(input); }, x * 2);
      },
      [](Model& model, In x) {
        const AutocastGuard autocast(kBFloat16);
        const Tensor hidden = model.layer(x);
        return (hidden * (x > 0).logical_and(hidden)).to(kFloat32).square().mean();
      }};
  for (const auto& compute_loss : losses) {
    INFO("loss ", &compute_loss - losses);
    check_loop([&](Model& model, In x) {
      model.sgd.zero_grad();
      GradScaler scaler;
      Tensor loss = compute_loss(model, x);
      scaler.scale(loss).backward();
      scaler.step(model.sgd);
      scaler.update();
      return loss;
    });
  }
}

TEST_CASE("a captured function takes any arguments, which may alias each other and outside state") {
  const Tensor state = ones(1 << 14);
  const auto step = capture([&](In x) { return x.add_(10), state * 1; });
  for (int i = 1; i <= 4; ++i) CHECK(step(state).equal(full(1 << 14, 1.0 + 10 * i)));

  const auto scale = capture([](In x, In factor) { x.mul_(factor); });
  const Tensor x = ones({1 << 14, 2});
  for (int i = 1; i <= 5; ++i) scale(x.select(1, 0), static_cast<double>(i));
  scale(x, x);
  CHECK_VALUES(x[2], {14400, 1});

  const auto describe = capture([](const std::string& name, std::vector<int>& sizes, int size) {
    return sizes.push_back(size), name + "!";
  });
  std::vector<int> sizes;
  CHECK(describe("a", sizes, 3) == "a!");
  CHECK(sizes == std::vector{3});
}

TEST_CASE("changes of values, slices and unrelated modules do not compile a step again") {
  const ScopeExit mode = with_cache_mode(CacheMode::On);
  Model model;
  const nn::Linear unrelated(1, 1);
  const Tensor batches = randn({12, kBatchSize, kWidth});
  const auto step = capture([&](In x) { return train_step(model, x); });
  CacheStats before;
  for (int i = 0; i < 12; ++i) {
    if (i == 4) before = cache_stats("capture");
    model.scale *= 0.9;
    unrelated.train(i % 2 == 0);
    step(batches[i]);
  }
  CHECK(cache_stats("capture").misses == before.misses);
  CHECK(cache_stats("capture").hits >= before.hits + 8);
}
