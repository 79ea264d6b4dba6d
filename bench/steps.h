// Complete training steps (forward, backward, Adam) in plain eager code.
#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <vector>

#include "compat.h"

namespace compat {

using Layer = std::function<Tensor(const Tensor&)>;
using Step = std::function<Tensor()>;

inline Step train_with_adam(const std::vector<Tensor>& parameters, const Step& loss_of_batch) {
  return [=, adam = std::make_shared<tx::optim::Adam>(parameters)] {
    adam->zero_grad();
    Tensor loss = loss_of_batch();
    loss.backward();
    adam->step();
    return loss;
  };
}

// Makes layers and collects their parameters.
class Model {
 public:
  Values values;
  Dtype dtype = tx::kFloat32;
  tx::MemoryFormat image_format = tx::MemoryFormat::ChannelsLast;

  Tensor images(const Shape& shape, float scale = 1) {
    return values.uniform(shape, scale).to(image_format);
  }

  Tensor parameter(const Tensor& initial) {
    return parameters_.emplace_back(initial.to(get_device(), dtype).requires_grad_());
  }

  Layer linear(int64_t in, int64_t out) {
    const Tensor w = parameter(values.uniform({out, in}, fan_in_scale(in)));
    const Tensor b = parameter(values.uniform({out}, fan_in_scale(in)));
    return [=](const Tensor& x) { return tx::linear(x, w, b); };
  }

  // 3x3 convolution, then batch normalization.
  Layer conv_norm(int64_t in, int64_t out, int64_t stride = 1) {
    const Tensor w = parameter(images({out, in, 3, 3}, fan_in_scale(9 * in)));
    const Tensor b = parameter(tx::zeros({out}));
    const Tensor gamma = parameter(tx::ones({out})), beta = parameter(tx::zeros({out}));
    const Tensor mean = tx::zeros({out}, get_device()), var = tx::ones({out}, get_device());
    return [=](const Tensor& x) {
      return compat::batch_norm(tx::conv2d(x, w, b, {stride, stride}, {1, 1}), gamma, beta, mean,
                                var);
    };
  }

  Layer layer_norm(int64_t width) {
    const Tensor gamma = parameter(tx::ones({width})), beta = parameter(tx::zeros({width}));
    return [=](const Tensor& x) { return tx::layer_norm(x, {width}, gamma, beta); };
  }

  Step train(const Step& loss_of_batch) const {
    return train_with_adam(parameters_, loss_of_batch);
  }

 private:
  static float fan_in_scale(int64_t n) { return 1 / std::sqrt(static_cast<float>(n)); }

  std::vector<Tensor> parameters_;
};

// A policy-sized regression network.
inline Step tiny_step(int64_t batch, int64_t in, int64_t width, int64_t out,
                      Dtype dtype = tx::kFloat32) {
  Model m;
  m.dtype = dtype;
  const Layer a = m.linear(in, width), b = m.linear(width, width), c = m.linear(width, out);
  const Tensor x = m.values.uniform({batch, in}).to(dtype);
  const Tensor y = m.values.uniform({batch, out}).to(dtype);
  return m.train([=] { return tx::mse_loss(c(b(a(x).tanh()).tanh()), y); });
}

inline Step mlp_step(int64_t batch, int64_t in, int64_t width) {
  Model m;
  const Layer a = m.linear(in, width), b = m.linear(width, width / 2), c = m.linear(width / 2, 10);
  const Tensor x = m.values.uniform({batch, in}), y = m.values.indices({batch}, 10);
  return m.train([=] { return compat::cross_entropy(c(b(a(x).relu()).relu()), y); });
}

inline Step cnn_step(int64_t batch, int64_t in_channels, int64_t edge, int64_t width,
                     tx::MemoryFormat format) {
  Model m;
  m.image_format = format;
  const Layer a = m.conv_norm(in_channels, width), b = m.conv_norm(width, 2 * width);
  const Layer c = m.linear(2 * width * (edge / 4) * (edge / 4), 128), d = m.linear(128, 10);
  const Tensor x = m.images({batch, in_channels, edge, edge});
  const Tensor y = m.values.indices({batch}, 10);
  return m.train([=] {
    Tensor h = tx::max_pool2d(a(x).relu(), {2, 2});
    h = tx::max_pool2d(b(h).relu(), {2, 2});
    return compat::cross_entropy(d(c(h.flatten(1)).relu()), y);
  });
}

// An LSTM cell written out by hand and unrolled.
inline Step lstm_step(int64_t length, int64_t batch, int64_t in, int64_t width) {
  Model m;
  const Layer from_input = m.linear(in, 4 * width), from_state = m.linear(width, 4 * width);
  const Tensor x = m.values.uniform({length, batch, in});
  return m.train([=] {
    Tensor h = tx::zeros({batch, width}, get_device()), c = tx::zeros({batch, width}, get_device());
    for (int64_t t = 0; t < length; ++t) {
      const auto gates = (from_input(x[t]) + from_state(h)).chunk(4, 1);
      c = gates[1].sigmoid() * c + gates[0].sigmoid() * gates[2].tanh();
      h = gates[3].sigmoid() * c.tanh();
    }
    return h.square().mean();
  });
}

inline Layer transformer_block(Model& m, int64_t width, int64_t heads) {
  const Layer norm1 = m.layer_norm(width), norm2 = m.layer_norm(width);
  const Layer qkv = m.linear(width, 3 * width), project = m.linear(width, width);
  const Layer up = m.linear(width, 4 * width), down = m.linear(4 * width, width);
  return [=](const Tensor& x) {
    const int64_t batch = x.size(0), length = x.size(1);
    const auto p = qkv(norm1(x)).view({batch, length, 3, heads, width / heads}).unbind(2);
    const Tensor mixed = tx::scaled_dot_product_attention(
        p[0].transpose(1, 2), p[1].transpose(1, 2), p[2].transpose(1, 2), {}, 0.0, true);
    const Tensor h = x + project(mixed.transpose(1, 2).reshape({batch, length, width}));
    return h + down(tx::gelu(up(norm2(h))));
  };
}

inline Step gpt_step(int64_t batch, int64_t length, int64_t width, int64_t heads, int depth) {
  constexpr int64_t kVocabulary = 256;
  Model m;
  const Tensor table = m.parameter(m.values.uniform({kVocabulary, width}));
  std::vector<Layer> layers;
  layers.reserve(depth + 1);
  for (int i = 0; i < depth; ++i) layers.push_back(transformer_block(m, width, heads));
  layers.push_back(m.linear(width, kVocabulary));
  const Tensor x = m.values.indices({batch, length}, kVocabulary);
  const Tensor y = m.values.indices({batch * length}, kVocabulary);
  return m.train([=] {
    Tensor h = tx::embedding(table, x);
    for (const Layer& layer : layers) h = layer(h);
    return compat::cross_entropy(h.view({-1, kVocabulary}), y);
  });
}

}  // namespace compat
