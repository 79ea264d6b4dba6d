#include <algorithm>

#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;

namespace {

struct Net : nn::Module {
  nn::Linear hidden = register_module("hidden", nn::Linear(2, 16));
  nn::Linear out = register_module("out", nn::Linear(16, 2, {.bias = false}));
  Tensor gain = register_parameter("gain", ones({1}));

  Tensor forward(const Tensor& x) const { return out(hidden(x).relu()) * gain; }
};

}  // namespace

TEST_CASE("modules are handles with PyTorch's names") {
  Net net;
  CHECK(get_names(net.named_parameters()) ==
        std::vector<std::string>{"gain", "hidden.weight", "hidden.bias", "out.weight"});
  CHECK(net.out.weight.abs().max().item<float>() <= 0.25);
  const nn::BatchNorm2d norm = net.register_module("norm", nn::BatchNorm2d(3));
  net.register_module("again", net.hidden);
  CHECK(net.parameters().size() == 6);
  CHECK(get_names(net.named_buffers()).front() == "norm.running_mean");
  Net(net).eval();
  CHECK(!norm.is_training());
  CHECK_THROWS_CONTAINING(net.register_buffer("gain", ones(1)),
                          "already has a parameter, buffer or submodule named 'gain'");
  CHECK_THROWS_CONTAINING(net.hidden.register_module("parent", net),
                          "cannot be a submodule of itself");
}

TEST_CASE("a module converts in place, even after its optimizer has stepped") {
  Net net;
  const nn::BatchNorm2d norm = net.register_module("norm", nn::BatchNorm2d(3));
  const nn::Conv2d conv = net.register_module("conv", nn::Conv2d(3, 4, {2, 3}));
  optim::Adam adam(net.parameters());
  for (const Dtype dtype : {kFloat32, kFloat64, kBFloat16}) {
    net.to(TensorOptions(dtype).memory_format(MemoryFormat::ChannelsLast));
    const Tensor before = net.hidden.weight.detach().clone();
    net.forward(ones({3, 2}, dtype)).sum().backward();
    adam.param_groups()[0].lr = 0.1;
    adam.step();
    CHECK(net.gain.grad().dtype() == dtype);
    CHECK(!net.hidden.weight.equal(before));
  }
  CHECK(conv.weight.strides() == Shape{18, 1, 9, 3});
  CHECK(norm.num_batches_tracked.dtype() == kInt64);
}

TEST_CASE("layers compute their ops, and batch norm follows the mode") {
  const nn::BatchNorm2d norm(1, {.eps = 0, .momentum = 1});
  const Tensor x = tensor({1.0, 3.0}).view({2, 1, 1, 1});
  CHECK_VALUES(norm(x).flatten(), {-1, 1});
  norm.eval();
  CHECK_VALUES(norm(x + 1).flatten(), {0.0, std::sqrt(2.0)});
  CHECK(norm.num_batches_tracked.item<int>() == 1);
  CHECK_VALUES(nn::LayerNorm(2, {.eps = 0})(x.view({1, 2})), {{-1, 1}});
  const nn::Embedding table(5, 3);
  CHECK_SAME(table(tensor({4}))[0], table.weight[4]);
  CHECK(
      nn::Conv2d(2, 4, 3, {.stride = 2, .padding = {1, 0}, .groups = 2})(ones({2, 7, 7})).sizes() ==
      Shape{4, 4, 3});
}

TEST_CASE("a layer uses its current weights, however they were modified") {
  const nn::Conv2d conv(8, 8, 1, {.bias = false});
  const Tensor x = ones({1, 8, 2, 2});
  const auto output = [&] { return conv(x).mean().item<float>(); };
  conv.weight.detach().fill_(1);
  CHECK(output() == 8);
  std::fill_n(conv.weight.data_ptr<float>(), 64, 2.0F);
  CHECK(output() == 16);
  conv.weight.set_data(full({8, 8, 1, 1}, 3.0));
  CHECK(output() == 24);
}

TEST_CASE("a network learns XOR") {
  manual_seed(0);
  const Net net;
  const Tensor x = tensor({{0.0, 0.0}, {0.0, 1.0}, {1.0, 0.0}, {1.0, 1.0}});
  const Tensor y = tensor({0, 1, 1, 0});
  optim::Adam adam(net.parameters(), {.lr = 0.03});
  for (int step = 0; step < 200; ++step) {
    net.zero_grad();
    cross_entropy(net.forward(x), y).backward();
    adam.step();
  }
  CHECK(cross_entropy(net.forward(x), y).item<float>() < 0.01);
}

TEST_CASE("forward hooks observe and replace values until they are removed") {
  const nn::Sequential net(nn::ReLU(), [](const Tensor& x) { return x + 1; });
  const unsigned before = net.register_forward_pre_hook([](const Tensor& x) { return -x; });
  Tensor seen;
  net.register_forward_hook(
      [&](const Tensor& /*input*/, const Tensor& output) { return seen = output, Tensor(); });
  CHECK_VALUES(net(tensor({-2.0, 3.0})), {3, 1});
  CHECK_VALUES(seen, {3, 1});
  net.remove_hook(before);
  CHECK_VALUES(net(tensor({-2.0, 3.0})), {1, 4});
}

TEST_CASE("a summary shows the tree, and counts a tied weight once") {
  const nn::Embedding table(10, 4);
  const nn::Sequential net(table, nn::Tanh(),
                           nn::Linear(4, 10, {.bias = false, .weight = table.weight}));
  CHECK(net.parameters().size() == 1);
  CHECK(get_names(net.state_dict()) == Names{"0.weight", "2.weight"});
  CHECK(to_string(net).starts_with(
      "Sequential\n  0: Embedding(10, 4)\n  1: Tanh\n  2: Linear(4, 10)\n40 parameters"));
  net.load_state_dict({{"2.weight", ones({10, 4})}});
  CHECK_SAME(table.weight, ones({10, 4}));
  net.requires_grad_(false);
  CHECK(!net(tensor({1})).requires_grad());
}

TEST_CASE("load_state_dict reports every mismatch, and then changes nothing") {
  const Net net;
  const NamedTensors saved = {{"gain", zeros(1)},
                              {"hidden.weight", ones({3, 3})},
                              {"hidden.bias", ones(16)},
                              {"extra", ones(1)}};
  for (const char* part : {"out.weight", "extra", "hidden.weight", "[3, 3]"})
    CHECK_THROWS_CONTAINING(net.load_state_dict(saved), part);
  CHECK_VALUES(net.gain, {1});
  const nn::IncompatibleKeys keys = net.load_state_dict({saved[0], saved[3]}, false);
  CHECK(keys.missing_keys.size() == 3);
  CHECK(keys.unexpected_keys == Names{"extra"});
  CHECK_VALUES(net.gain, {0});
}

TEST_CASE_TEMPLATE("a batch of sequences of unequal length matches each sequence run alone", Layer,
                   nn::RNN, nn::GRU, nn::LSTM) {
  const Layer layer(3, 4, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  const Shape lengths = {2, 5, 1};
  const Tensor x = Random(1).uniform({3, 5, 3}).to(kFloat32);
  const auto hidden = [](const auto& state) {
    if constexpr (std::same_as<Layer, nn::LSTM>) return std::get<1>(state);
    else return state;
  };
  const auto [output, state] = layer.forward(x, {}, tensor(lengths));
  for (Index i = 0; i < 3; ++i) {
    const auto [single_output, single_state] = layer(x.narrow(0, i, 1).slice(1, 0, lengths[i]));
    CHECK_CLOSE(output[i].slice(0, 0, lengths[i]), single_output[0], 1e-5);
    CHECK(!output[i].slice(0, lengths[i]).any().template item<bool>());
    CHECK_CLOSE(hidden(state).narrow(1, i, 1), hidden(single_state), 1e-5);
  }
}

TEST_CASE("a transformer ignores masked positions") {
  const nn::TransformerEncoder encoder(8, 2, 2,
                                       {.dim_feedforward = 16, .dropout = 0, .batch_first = true});
  const Tensor x = Random(1).uniform({1, 5, 8}).to(kFloat32);
  const Tensor start = x.slice(1, 0, 3);
  const nn::AttentionMasks causal = {.is_causal = true};
  CHECK_CLOSE(encoder(x, causal).slice(1, 0, 3), encoder(start, causal), 1e-5);
  CHECK_CLOSE(encoder(x, nn::AttentionMasks{.key_padding_mask = arange(5).unsqueeze(0) >= 3})
                  .slice(1, 0, 3),
              encoder(start), 1e-5);
  CHECK(!encoder(x).slice(1, 0, 3).allclose(encoder(start)));
}

TEST_CASE("autocast runs matmuls in 16 bits and losses in float32, and keeps float32 gradients") {
  const Net net;
  const Tensor x = Random(1).uniform({4, 2}).to(kFloat32);
  const auto loss = [&] { return cross_entropy(net.forward(x), tensor({0, 1, 1, 0})); };
  const Tensor exact = autograd::grad({loss()}, {net.hidden.weight})[0];
  for (const Dtype dtype : {kBFloat16, kFloat16}) {
    const AutocastGuard guard(dtype);
    CHECK(net.hidden(x).dtype() == dtype);
    CHECK(net.hidden(x).softmax(1).dtype() == kFloat32);
    CHECK((AutocastGuard(std::nullopt), net.hidden(x).dtype()) == kFloat32);
    const Tensor approximate = autograd::grad({loss()}, {net.hidden.weight})[0];
    CHECK(approximate.dtype() == kFloat32);
    CHECK_CLOSE(approximate, exact, 1e-2);
    CHECK(!approximate.equal(exact));
  }
  CHECK(net.hidden(x).dtype() == kFloat32);
}

TEST_CASE("the initializers scale the standard deviation by fan and gain") {
  manual_seed(3);
  const Tensor weight = empty({60, 40, 5});
  const auto check_std = [&](double expected) {
    CHECK(weight.std().item<double>() == doctest::Approx(expected).epsilon(0.03).scale(0));
  };
  nn::init::kaiming_normal_(weight);
  check_std(std::sqrt(2.0 / 200));
  nn::init::kaiming_uniform_(weight);
  check_std(std::sqrt(2.0 / 200));
  CHECK(weight.abs().max().item<double>() <= std::sqrt(6.0 / 200));
  nn::init::xavier_normal_(weight, 3);
  check_std(3 * std::sqrt(2.0 / 500));
}

TEST_CASE("a fully masked head has zero attention weights and finite gradients") {
  manual_seed(1);
  const nn::MultiheadAttention attention(4, 2);
  const Tensor x = randn({3, 1, 4}).requires_grad_();
  const Tensor mask = zeros({2, 3, 3}, kBool);
  mask[1] = true;
  const Tensor weights = std::get<1>(attention.forward(x, x, x, {.attn_mask = mask}, true));
  CHECK_VALUES(weights.sum(-1), {{0.5, 0.5, 0.5}});
  CHECK(autograd::grad(weights.square().sum(), x)[0].isfinite().all().item<bool>());
}

namespace {

struct ConstOverride : nn::Callable<ConstOverride> {
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(2));
  mutable int call_count = 0;

  void train(bool on) const override {
    Module::train(on);
    norm.eval();
    ++call_count;
  }
  Tensor forward(const Tensor& x) const { return x * call_count; }
};

struct MutableOverride : nn::Callable<MutableOverride> {
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(2));
  int call_count = 0;

  void train(bool on) override {
    Module::train(on);
    norm.eval();
    ++call_count;
  }
  Tensor forward(const Tensor& x) const { return x * call_count; }
};

}  // namespace

TEST_CASE_TEMPLATE("an override of train runs once, on the handle in use", Child, ConstOverride,
                   MutableOverride) {
  const auto check_override = [](const auto& set_training, const Child& child) {
    const int initial_count = child.call_count;
    set_training();
    CHECK(child.call_count == initial_count + 1);
    CHECK(child.is_training());
    CHECK(!child.norm.is_training());
  };
  Child child;
  child.eval();
  CHECK(child.call_count == 1);
  CHECK(!child.is_training());
  check_override([&] { child.train(true); }, child);
  check_override([&] { static_cast<nn::Module&>(child).train(); }, child);
  check_override([&] { static_cast<const nn::Module&>(child).train(); }, child);

  struct Parent : nn::Module {
    Child initialized = register_module("initialized", Child());
    Child registered;
    nn::ModuleList<Child> list = register_module("list", nn::ModuleList<Child>(40));
    nn::ModuleDict<Child> dict = register_module("dict", nn::ModuleDict<Child>{{"a", Child()}});

    Parent() { register_module("registered", registered); }
  };
  Parent original;
  const Parent parent = std::move(original);
  for (const Child* member :
       {&parent.initialized, &parent.registered, &parent.list[0], &parent.dict["a"]})
    check_override([&] { parent.train(); }, *member);

  const nn::Sequential sequence{Child(), nn::ReLU()};
  sequence.eval();
  CHECK_VALUES(sequence(ones(1)), {1});

  nn::Module owner;
  const nn::BatchNorm1d norm = owner.register_module("destroyed", Child()).norm;
  owner.train();
  CHECK(!norm.is_training());
}
