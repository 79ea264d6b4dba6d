// Models of other kinds, built from each library's own `nn` modules, at odd sizes from
// ROTE_BENCH_SEED.
#include "harness.h"
#include "steps.h"

using namespace compat;
namespace nn = tx::nn;

namespace {

#ifdef LIBTORCH
nn::Conv2d conv(int64_t in, int64_t out, int64_t kernel, int64_t stride) {
  return nn::Conv2d(
      nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false));
}
#else
nn::Conv2d conv(int64_t in, int64_t out, int64_t kernel, int64_t stride) {
  return {in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}};
}
#endif

// Initializes both libraries' modules with the same parameter values.
class Network {
 public:
  Values values;

  template <class Module>
  auto add(Module module) {
    for (const Tensor& parameter : move_parameters_to_device(module)) {
      const auto fan_in =
          static_cast<float>(parameter.numel()) / static_cast<float>(parameter.size(0));
      const Tensor initial = values.uniform(parameter.sizes().vec(), 1 / std::sqrt(fan_in));
      parameter.set_data(parameter.dim() == 4 ? initial.to(tx::MemoryFormat::ChannelsLast)
                                              : initial);
      parameters_.push_back(parameter);
    }
    return [module = std::make_shared<Module>(module)](const Tensor& x) { return (*module)(x); };
  }

  Step train(const Step& loss_of_batch) const {
    return train_with_adam(parameters_, loss_of_batch);
  }

 private:
  std::vector<Tensor> parameters_;
};

Layer residual_block(Network& net, int64_t in, int64_t out, int64_t stride) {
  const Layer first = net.add(conv(in, out, 3, stride)), second = net.add(conv(out, out, 3, 1));
  const Layer norm1 = net.add(nn::BatchNorm2d(out)), norm2 = net.add(nn::BatchNorm2d(out));
  const Layer shortcut =
      stride > 1 ? Layer(net.add(conv(in, out, 1, stride))) : [](const Tensor& x) { return x; };
  return
      [=](const Tensor& x) { return (norm2(second(norm1(first(x)).relu())) + shortcut(x)).relu(); };
}

Step residual_step(int64_t batch, int64_t edge, int64_t width) {
  Network net;
  const Layer stem = net.add(conv(3, width, 3, 1)), head = net.add(nn::Linear(2 * width, 10));
  const Layer a = residual_block(net, width, width, 1),
              b = residual_block(net, width, 2 * width, 2);
  const Tensor x = net.values.uniform({batch, 3, edge, edge}).to(tx::MemoryFormat::ChannelsLast);
  const Tensor y = net.values.indices({batch}, 10);
  return net.train(
      [=] { return compat::cross_entropy(head(b(a(stem(x).relu())).mean({2, 3})), y); });
}

Step gated_step(int64_t length, int64_t batch, int64_t width) {
  constexpr int64_t kWords = 97;
  Network net;
  const Layer embed = net.add(nn::Embedding(kWords, width / 2)),
              head = net.add(nn::Linear(width, kWords));
  const auto gru = net.add(nn::GRU(width / 2, width));
  const Tensor x = net.values.indices({length, batch}, kWords),
               y = net.values.indices({length * batch}, kWords);
  return net.train([=] {
    return compat::cross_entropy(head(std::get<0>(gru(embed(x)))).view({-1, kWords}), y);
  });
}

Step autoencoder_step(int64_t batch, int64_t in, int64_t width) {
  Network net;
  const Layer a = net.add(nn::Linear(in, width)), b = net.add(nn::Linear(width, width / 5));
  const Layer c = net.add(nn::Linear(width / 5, width)), d = net.add(nn::Linear(width, in));
  const Tensor x = net.values.uniform({batch, in}).abs();
  return net.train([=] { return tx::mse_loss(d(tx::gelu(c(b(tx::gelu(a(x)))))).sigmoid(), x); });
}

Step changing_batch_step(int64_t max_batch, int64_t in, int64_t width) {
  Network net;
  const Layer a = net.add(nn::Linear(in, width)), norm = net.add(nn::LayerNorm(Shape{width}));
  const Layer b = net.add(nn::Linear(width, width)), c = net.add(nn::Linear(width, 7));
  const Tensor x = net.values.uniform({max_batch, in}), y = net.values.indices({max_batch}, 7);
  return net.train([=, sizes = std::make_shared<Values>(2)] {
    const int64_t batch = 1 + sizes->next_below(max_batch);
    return compat::cross_entropy(c(b(norm(a(x.narrow(0, 0, batch))).relu()).relu()),
                                 y.narrow(0, 0, batch));
  });
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const Harness h(argc, argv);
  Values sizes = Values::from_environment();
  const auto odd = [&](int64_t low, int64_t high) {
    return (low + sizes.next_below(high - low)) | 1;
  };
  const int64_t batch = odd(12, 48), edge = odd(16, 32), channels = odd(16, 40);
  const int64_t length = odd(20, 60), width = odd(64, 200), in = odd(200, 800);
  h.row("modules/residual", [=] { return residual_step(batch, edge, channels); });
  h.row("modules/gated", [=] { return gated_step(length, batch, width); });
  h.row("modules/autoencoder", [=] { return autoencoder_step(3 * batch, in, width); });
  h.row("modules/changing-batch", [=] { return changing_batch_step(5 * batch, length, width); });
}
