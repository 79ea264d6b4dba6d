#include "bench/training/models.h"

#include <cmath>
#include <map>
#include <memory>
#include <vector>

using namespace rote;

namespace training {
namespace {

using Layer = std::function<Tensor(const Tensor&)>;

// Creates parameters and inputs from a hash of their indices, so that both sides get equal values.
class Builder {
 public:
  explicit Builder(const ModelOptions& options)
      : device(options.device), is_miniature_(options.is_miniature) {}

  int64_t select_size(int64_t full_size, int64_t miniature_size) const {
    return is_miniature_ ? miniature_size : full_size;
  }
  int64_t select_size(int64_t gpu_size, int64_t cpu_size, int64_t miniature_size) const {
    return select_size(device.is_cuda() ? gpu_size : cpu_size, miniature_size);
  }

  Tensor make_uniform(const std::vector<int64_t>& shape, double bound = 1) {
    int64_t count = 1;
    for (const int64_t size : shape) count *= size;
    const Tensor index = arange(count, TensorOptions(device).dtype(kFloat64));
    const Tensor hash =
        ((index * 12.9898 + static_cast<double>(++seed_)).sin() * 43758.5453).frac();
    return (hash * bound).to(kFloat32).view(shape);
  }

  Tensor make_indices(const std::vector<int64_t>& shape, int64_t limit) {
    return (make_uniform(shape).abs() * static_cast<double>(limit - 1)).to(kInt64);
  }

  Tensor add_parameter(const Tensor& value) {
    return parameters.emplace_back(value.to(device).requires_grad_());
  }

  Layer add_linear(int64_t in, int64_t out, bool has_bias = true) {
    const Tensor weight = add_parameter(make_uniform({out, in}, 1 / std::sqrt(in)));
    const Tensor bias = has_bias ? add_parameter(zeros({out})) : Tensor();
    return [=](const Tensor& x) { return linear(x, weight, bias); };
  }

  Layer add_layer_norm(int64_t width) {
    const Tensor weight = add_parameter(ones({width})), bias = add_parameter(zeros({width}));
    return [=](const Tensor& x) { return layer_norm(x, {width}, weight, bias); };
  }

  Layer add_rms_norm(int64_t width) {
    const Tensor weight = add_parameter(ones({width}));
    return [=](const Tensor& x) { return rms_norm(x, {width}, weight, 1e-5); };
  }

  Layer add_conv_norm(int64_t in, int64_t out, int64_t size, int64_t stride) {
    const Tensor filters =
        add_parameter(make_uniform({out, in, size, size}, 1 / std::sqrt(in * size * size))
                          .contiguous(MemoryFormat::ChannelsLast));
    const Tensor weight = add_parameter(ones({out})), bias = add_parameter(zeros({out}));
    const Tensor mean = zeros({out}, device), variance = ones({out}, device);
    return [=](const Tensor& x) {
      return batch_norm(conv2d(x, filters, {}, stride, size / 2), weight, bias, mean, variance,
                        true);
    };
  }

  Step make_step(const Step& compute_loss, bool uses_autocast) const {
    const auto optimizer = std::make_shared<optim::AdamW>(
        parameters, optim::AdamWOptions{.lr = is_miniature_ ? 2e-3 : 1e-4});
    const auto dtype = uses_autocast && device.is_cuda() ? std::optional(kBFloat16) : std::nullopt;
    return [=, parameters = parameters] {
      optimizer->zero_grad();
      Tensor loss;
      {
        const AutocastGuard autocast(dtype);
        loss = compute_loss();
      }
      loss.backward();
      nn::utils::clip_grad_norm_(parameters, 1.0);
      optimizer->step();
      return loss;
    };
  }

  Device device;
  std::vector<Tensor> parameters;

 private:
  bool is_miniature_;
  int64_t seed_ = 0;
};

Tensor split_heads(const Tensor& x) { return x.unflatten(2, {-1, 64}).transpose(1, 2); }
Tensor merge_heads(const Tensor& x) { return x.transpose(1, 2).flatten(2); }

Tensor apply_layers(const std::vector<Layer>& layers, Tensor x) {
  for (const Layer& layer : layers) x = layer(x);
  return x;
}

// GPT-2 124M; with `is_bert`, BERT-base with a padding mask and dropout.
Step make_transformer(Builder builder, int64_t vocabulary, bool is_bert) {
  const int64_t batch = builder.select_size(16, 1, 1) * (is_bert ? 2 : 1);
  const int64_t length = builder.select_size(1024, 256, 32) / (is_bert ? 2 : 1);
  const int64_t width = builder.select_size(768, 64);
  const Tensor tokens = builder.make_indices({batch, length}, vocabulary);
  const Tensor targets = builder.make_indices({batch * length}, vocabulary);
  const Tensor lengths = builder.make_indices({batch, 1, 1, 1}, length / 2) + length / 2;
  const Tensor mask = is_bert ? arange(length, builder.device) < lengths : Tensor();
  const double rate = is_bert ? 0.1 : 0;
  const Tensor table = builder.add_parameter(builder.make_uniform({vocabulary, width}, 0.03));
  const Tensor positions = builder.add_parameter(builder.make_uniform({length, width}, 0.03));
  std::vector<Layer> layers;
  for (int i = 0; i < builder.select_size(12, 2); ++i) {
    const Layer norm1 = builder.add_layer_norm(width), qkv = builder.add_linear(width, 3 * width);
    const Layer project = builder.add_linear(width, width), norm2 = builder.add_layer_norm(width);
    const Layer up = builder.add_linear(width, 4 * width),
                down = builder.add_linear(4 * width, width);
    layers.push_back([=](const Tensor& x) {
      const auto parts = qkv(norm1(x)).chunk(3, 2);
      const Tensor attended =
          scaled_dot_product_attention(split_heads(parts[0]), split_heads(parts[1]),
                                       split_heads(parts[2]), mask, rate, !is_bert);
      const Tensor h = x + dropout(project(merge_heads(attended)), rate, is_bert);
      return h + dropout(down(gelu(up(norm2(h)), "tanh")), rate, is_bert);
    });
  }
  layers.push_back(builder.add_layer_norm(width));
  return builder.make_step(
      [=] {
        const Tensor hidden = apply_layers(layers, embedding(table, tokens) + positions);
        return cross_entropy(linear(hidden, table).flatten(0, 1), targets);
      },
      true);
}

// The shape of SmolLM2-135M: RMS norm, rotary positions, grouped heads, SwiGLU.
Step make_llama(Builder builder) {
  const int64_t batch = builder.select_size(16, 1, 1), length = builder.select_size(1024, 256, 32);
  const int64_t width = builder.select_size(576, 128), vocabulary = builder.select_size(49152, 64);
  const int64_t key_width = builder.select_size(192, 64),
                inner_width = builder.select_size(1536, 64);
  const Tensor tokens = builder.make_indices({batch, length}, vocabulary);
  const Tensor targets = builder.make_indices({batch * length}, vocabulary);
  const Tensor angles = builder.make_uniform({length, 32}, 3).repeat({1, 2});
  const Layer rotate = [cosine = angles.cos(), sine = angles.sin()](const Tensor& x) {
    const auto halves = x.chunk(2, 3);
    return x * cosine + cat({-halves[1], halves[0]}, 3) * sine;
  };
  const Tensor table = builder.add_parameter(builder.make_uniform({vocabulary, width}, 0.03));
  std::vector<Layer> layers;
  for (int i = 0; i < builder.select_size(30, 1); ++i) {
    const Layer norm1 = builder.add_rms_norm(width),
                query = builder.add_linear(width, width, false);
    const Layer key = builder.add_linear(width, key_width, false),
                value = builder.add_linear(width, key_width, false);
    const Layer project = builder.add_linear(width, width, false),
                norm2 = builder.add_rms_norm(width);
    const Layer gate = builder.add_linear(width, inner_width, false),
                up = builder.add_linear(width, inner_width, false);
    const Layer down = builder.add_linear(inner_width, width, false);
    layers.push_back([=](const Tensor& x) {
      const Tensor n = norm1(x);
      const Tensor h = x + project(merge_heads(scaled_dot_product_attention(
                               rotate(split_heads(query(n))), rotate(split_heads(key(n))),
                               split_heads(value(n)), {}, 0, true, {}, true)));
      const Tensor m = norm2(h);
      return h + down(silu(gate(m)) * up(m));
    });
  }
  layers.push_back(builder.add_rms_norm(width));
  return builder.make_step(
      [=] {
        return cross_entropy(
            linear(apply_layers(layers, embedding(table, tokens)), table).flatten(0, 1), targets);
      },
      true);
}

Step make_resnet50(Builder builder) {
  const int64_t batch = builder.select_size(128, 4, 4), side = builder.select_size(224, 64);
  const int64_t stem_width = builder.select_size(64, 8),
                class_count = builder.select_size(1000, 10);
  const Tensor images =
      builder.make_uniform({batch, 3, side, side}).contiguous(MemoryFormat::ChannelsLast);
  const Tensor targets = builder.make_indices({batch}, class_count);
  std::vector<Layer> layers = {builder.add_conv_norm(3, stem_width, 7, 2),
                               [](const Tensor& x) { return max_pool2d(x.relu(), 3, 2, 1); }};
  int64_t channels = stem_width, width = stem_width;
  for (const int depth : {3, 4, 6, 3}) {
    for (int i = 0; i < builder.select_size(depth, 1); ++i) {
      const int64_t stride = i == 0 && width > stem_width ? 2 : 1;
      const Layer a = builder.add_conv_norm(channels, width, 1, 1),
                  b = builder.add_conv_norm(width, width, 3, stride);
      const Layer c = builder.add_conv_norm(width, 4 * width, 1, 1);
      const Layer shortcut =
          i == 0 ? builder.add_conv_norm(channels, 4 * width, 1, stride) : Layer(std::identity());
      layers.push_back(
          [=](const Tensor& x) { return (c(b(a(x).relu()).relu()) + shortcut(x)).relu(); });
      channels = 4 * width;
    }
    width *= 2;
  }
  layers.push_back([](const Tensor& x) { return x.mean({2, 3}); });
  layers.push_back(builder.add_linear(channels, class_count));
  return builder.make_step([=] { return cross_entropy(apply_layers(layers, images), targets); },
                           true);
}

// The library's own LSTM module, in float32.
Step make_lstm(Builder builder) {
  const int64_t batch = builder.select_size(64, 16, 4), length = builder.select_size(128, 6);
  const int64_t width = builder.select_size(256, 32);
  const Tensor input = builder.make_uniform({length, batch, width}),
               target = builder.make_uniform({length, batch, width});
  const nn::LSTM lstm(width, width, {.num_layers = 2});
  lstm.to(builder.device);
  for (const Tensor& parameter : lstm.parameters()) {
    parameter.detach().copy_(builder.make_uniform(parameter.sizes().vec(), 0.06));
    builder.parameters.push_back(parameter);
  }
  return builder.make_step([=] { return mse_loss(std::get<0>(lstm.forward(input)), target); },
                           false);
}

std::vector<Layer> add_mlp(Builder& builder, int64_t in, int64_t width, int depth, int64_t out) {
  std::vector<Layer> layers;
  for (int i = 0; i < depth; ++i) {
    layers.push_back(builder.add_linear(i == 0 ? in : width, width));
    layers.push_back([](const Tensor& x) { return x.tanh(); });
  }
  layers.push_back(builder.add_linear(width, out));
  return layers;
}

// One minibatch of PPO for a Gaussian policy, in float32.
Step make_ppo(Builder builder) {
  const int64_t batch = builder.select_size(4096, 256, 32);
  const Tensor states = builder.make_uniform({batch, 48}),
               actions = builder.make_uniform({batch, 12});
  const Tensor advantages = builder.make_uniform({batch}), returns = builder.make_uniform({batch});
  const Tensor old_log_prob = builder.make_uniform({batch}, 0.5) - 2;
  const auto actor = add_mlp(builder, 48, 128, 2, 12), critic = add_mlp(builder, 48, 128, 2, 1);
  const Tensor log_std = builder.add_parameter(zeros({12}));
  return builder.make_step(
      [=] {
        const Tensor z = (actions - apply_layers(actor, states)) / log_std.exp();
        const Tensor ratio = ((-0.5 * z.square() - log_std).sum(1) - old_log_prob).exp();
        const Tensor normalized = (advantages - advantages.mean()) / (advantages.std() + 1e-8);
        return mse_loss(apply_layers(critic, states).squeeze(1), returns) -
               minimum(ratio * normalized, ratio.clamp(0.8, 1.2) * normalized).mean();
      },
      false);
}

// Burgers' equation, with second derivatives, in float32.
Step make_pinn(Builder builder) {
  const int64_t batch = builder.select_size(8192, 2048, 32);
  const Tensor points = builder.make_uniform({batch, 2});
  const auto net = add_mlp(builder, 2, 64, 5, 1);
  return builder.make_step(
      [=] {
        const Tensor x = points.detach().requires_grad_();
        const Tensor u = apply_layers(net, x).squeeze(1);
        const Tensor du = autograd::grad({u.sum()}, {x}, {}, true, true)[0];
        const Tensor ddu = autograd::grad({du.select(1, 0).sum()}, {x}, {}, true, true)[0];
        return (du.select(1, 1) + u * du.select(1, 0) - 0.01 * ddu.select(1, 0)).square().mean() +
               (u - 1).square().mean();
      },
      false);
}

}  // namespace

Device get_device() { return cuda::is_available() ? kCUDA : kCPU; }

Step make_model(const std::string& name, const ModelOptions& options) {
  const Builder builder(options);
  const std::map<std::string, std::function<Step()>> models = {
      {"gpt2", [&] { return make_transformer(builder, builder.select_size(50304, 64), false); }},
      {"gpt2-odd-vocabulary",
       [&] { return make_transformer(builder, builder.select_size(50257, 61), false); }},
      {"bert", [&] { return make_transformer(builder, builder.select_size(30528, 64), true); }},
      {"llama", [&] { return make_llama(builder); }},
      {"resnet50", [&] { return make_resnet50(builder); }},
      {"lstm", [&] { return make_lstm(builder); }},
      {"ppo", [&] { return make_ppo(builder); }},
      {"pinn", [&] { return make_pinn(builder); }},
  };
  if (!models.contains(name)) throw Error("unknown model '" + name + "'");
  return models.at(name)();
}

}  // namespace training
