// Rote's side of training.py: `trainer CASE IN OUT` runs one case on the tensors of a file.
#include <rote/rote.h>

#include <iostream>
#include <map>

using namespace rote;

namespace {

using Case = std::function<NamedTensors(const NamedTensors& inputs)>;

void flatten_outputs(const Tensor& tensor, std::vector<Tensor>& all) { all.push_back(tensor); }

template <class... Parts>
void flatten_outputs(const std::tuple<Parts...>& parts, std::vector<Tensor>& all) {
  std::apply([&](const auto&... part) { (flatten_outputs(part, all), ...); }, parts);
}

// The case returns the module's initial state, then loads PyTorch's state and returns the outputs,
// gradients and buffers.
template <class Layer, class Call>
Case make_layer_case(const Layer& module, Call call) {
  return [module = module, call](const NamedTensors& inputs) {
    NamedTensors results;
    for (const auto& [name, value] : module.state_dict())
      results.emplace_back("first." + name, value.clone());
    module.to(kFloat64);
    module.load_state_dict(inputs.under("state."));
    std::vector<Tensor> outputs;
    flatten_outputs(call(module, inputs["x"], inputs), outputs);
    Tensor loss = zeros({}, kFloat64);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      results.emplace_back("output." + std::to_string(i), outputs[i]);
      loss = loss + outputs[i].sin().sum();
    }
    loss.backward();
    for (const auto& [name, value] : module.named_parameters())
      results.emplace_back("grad." + name, value.grad());
    return results.add("state.", module.state_dict());
  };
}

template <class Layer>
Case make_layer_case(const Layer& module) {
  return make_layer_case(module, [](const Layer& instance, const Tensor& x,
                                    const NamedTensors& /*inputs*/) { return instance(x); });
}

std::map<std::string, Case> make_layer_cases() {
  using namespace nn;
  const auto with_lengths = [](const auto& instance, const Tensor& x, const NamedTensors& inputs) {
    return instance.forward(x, {}, inputs["lengths"]);
  };
  const auto call_attention = [](const MultiheadAttention& instance, const Tensor& x,
                                 const NamedTensors& inputs) {
    return instance.forward(x, inputs["y"], inputs["y"], {.key_padding_mask = inputs["padding"]},
                            true);
  };
  return {
      {"Linear", make_layer_case(Linear(32, 40))},
      {"Conv1d", make_layer_case(Conv1d(6, 40, 3, {.stride = 2, .padding = 1, .groups = 2}))},
      {"ConvTranspose2d",
       make_layer_case(ConvTranspose2d(6, 40, {2, 3}, {.stride = 2, .output_padding = 1}))},
      {"BatchNorm1d", make_layer_case(BatchNorm1d(6))},
      {"InstanceNorm1d",
       make_layer_case(InstanceNorm1d(6, {.affine = true, .track_running_stats = true}))},
      {"Sequential",
       make_layer_case(Sequential(GroupNorm(2, 6), PReLU(6), LayerNorm(32),
                                  RMSNorm(32, {.eps = 1e-6}), AvgPool1d(2), Flatten()))},
      {"Embedding", make_layer_case(Embedding(40, 8, {.padding_idx = 1}))},
      {"EmbeddingBag", make_layer_case(EmbeddingBag(40, 8))},
      {"RNNCell", make_layer_case(RNNCell(32, 20, {.relu = true}))},
      {"GRUCell", make_layer_case(GRUCell(32, 20))},
      {"LSTMCell", make_layer_case(LSTMCell(32, 20))},
      {"RNN", make_layer_case(RNN(32, 20, {.num_layers = 2}))},
      {"GRU",
       make_layer_case(GRU(32, 20, {.batch_first = true, .bidirectional = true}), with_lengths)},
      {"LSTM",
       make_layer_case(LSTM(32, 20, {.num_layers = 2, .batch_first = true, .bidirectional = true}),
                       with_lengths)},
      {"MultiheadAttention",
       make_layer_case(MultiheadAttention(32, 4, {.batch_first = true}), call_attention)},
      {"MultiheadAttention-widths",
       make_layer_case(MultiheadAttention(32, 4, {.kdim = 20, .vdim = 20, .batch_first = true}),
                       call_attention)},
      {"TransformerEncoderLayer",
       make_layer_case(TransformerEncoderLayer(
           32, 4,
           {.dim_feedforward = 50, .dropout = 0, .activation = GELU(), .norm_first = true}))},
      {"TransformerDecoder",
       make_layer_case(
           TransformerDecoder(32, 4, 2, {.dim_feedforward = 50, .dropout = 0, .batch_first = true}),
           [](const TransformerDecoder& instance, const Tensor& x, const NamedTensors& inputs) {
             return instance(x, inputs["y"], AttentionMasks{.is_causal = true});
           })},
  };
}

using AfterStep = std::function<void(double loss)>;
using Scheduler = std::function<AfterStep(optim::Optimizer&)>;

template <class Make>
Scheduler make_scheduler(Make make) {
  return [make](optim::Optimizer& optimizer) {
    return [schedule = make(optimizer)](double /*loss*/) mutable { schedule.step(); };
  };
}

// The case returns the weights after each of 50 optimizer steps.
template <class Optimizer, class Options>
Case make_optimizer_case(const Options& options, const Scheduler& scheduler = {}) {
  return [options, scheduler = scheduler](const NamedTensors& inputs) {
    const Tensor weight = inputs["weight"].clone().requires_grad_();
    Optimizer optimizer({weight}, options);
    const AfterStep after = scheduler ? scheduler(optimizer) : [](double /*loss*/) {};
    const auto closure = [&] {
      optimizer.zero_grad();
      Tensor loss =
          mse_loss(linear(inputs["x"], weight).tanh(), inputs["y"]) + 0.01 * weight.square().sum();
      loss.backward();
      return loss;
    };
    std::vector<Tensor> trajectory;
    while (trajectory.size() < 50) {
      if constexpr (std::same_as<Optimizer, optim::LBFGS>) {
        optimizer.step(closure);
      } else {
        const Tensor loss = closure();
        nn::utils::clip_grad_norm_({weight}, 0.3);
        optimizer.step();
        after(loss.item<double>());
      }
      trajectory.push_back(weight.detach().clone());
    }
    return NamedTensors{{"path", stack(trajectory)}};
  };
}

std::map<std::string, Case> make_optimizer_cases() {
  using namespace optim;
  const auto scheduled = [](auto make) {
    return make_optimizer_case<SGD>(SGDOptions{.lr = 0.5, .momentum = 0.5}, make_scheduler(make));
  };
  return {
      {"SGD", make_optimizer_case<SGD>(
                  SGDOptions{.lr = 0.1, .momentum = 0.9, .dampening = 0.1, .weight_decay = 0.01})},
      {"SGD-nesterov", make_optimizer_case<SGD>(SGDOptions{
                           .lr = 0.1, .momentum = 0.9, .nesterov = true, .maximize = true})},
      {"Adam", make_optimizer_case<Adam>(AdamOptions{.weight_decay = 0.01})},
      {"AdamW", make_optimizer_case<AdamW>(AdamWOptions{.lr = 0.05, .amsgrad = true})},
      {"Adagrad", make_optimizer_case<Adagrad>(
                      AdagradOptions{.lr_decay = 0.1, .initial_accumulator_value = 0.1})},
      {"RMSprop", make_optimizer_case<RMSprop>(RMSpropOptions{})},
      {"RMSprop-centered",
       make_optimizer_case<RMSprop>(RMSpropOptions{.momentum = 0.5, .centered = true})},
      {"LBFGS",
       make_optimizer_case<LBFGS>(LBFGSOptions{.lr = 0.1, .max_iter = 2, .history_size = 5})},
      {"LBFGS-wolfe", make_optimizer_case<LBFGS>(
                          LBFGSOptions{.max_iter = 2, .max_eval = 30, .strong_wolfe = true})},
      {"StepLR", scheduled([](Optimizer& o) { return StepLR(o, 7, 0.5); })},
      {"ExponentialLR", scheduled([](Optimizer& o) { return ExponentialLR(o, 0.9); })},
      {"LinearLR", scheduled([](Optimizer& o) { return LinearLR(o); })},
      {"CosineAnnealingLR", scheduled([](Optimizer& o) {
         return CosineAnnealingLR(o, 40, 0.01).after_warm_up(10, 0.1);
       })},
      {"OneCycleLR", make_optimizer_case<Adam>(AdamOptions{}, make_scheduler([](Optimizer& o) {
                                                 return OneCycleLR(o, 0.1, 50);
                                               }))},
      {"ReduceLROnPlateau",
       make_optimizer_case<SGD>(
           SGDOptions{.lr = 0.5},
           [](Optimizer& o) {
             return [plateau = ReduceLROnPlateau(
                         o, {.factor = 0.5, .patience = 2, .threshold = 0.1, .cooldown = 1})](
                        double loss) mutable { plateau.step(loss); };
           })},
  };
}

void run(const std::string& name, const std::string& in, const std::string& out) {
  const NamedTensors inputs = load(in);
  if (name == "copy") return save(inputs, out, {.compress = true, .shard_bytes = 100});
  if (name == "curves") {
    const SummaryWriter writer(out);
    for (const auto& [tag, values] : inputs) {
      for (int64_t i = 0; i < values.numel(); ++i)
        writer.add_scalar(tag, values[i].item<double>(), i << 33);
    }
    return;
  }
  manual_seed(1);
  std::map<std::string, Case> cases = make_layer_cases();
  cases.merge(make_optimizer_cases());
  save(cases.at(name)(inputs), out);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw Error("usage: trainer CASE IN OUT");
  run(argv[1], argv[2], argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
