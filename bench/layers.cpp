// Single layers, forward and backward, at random sizes seeded by ROTE_BENCH_SEED.
#include <functional>

#include "harness.h"

using namespace compat;

namespace {

using Tensors = std::vector<Tensor>;

// Each row times `layer` and the gradients of all its inputs, and returns the first gradient.
class LayerRows {
 public:
  explicit LayerRows(const Harness& harness) : harness_(harness) {}

  int64_t draw_size(int64_t low, int64_t high) { return low + sizes_.next_below(high - low + 1); }

  // The libraries draw different random numbers, so a random layer has no result to compare.
  void add(const std::string& name, const std::vector<Shape>& shapes,
           const std::function<Tensor(const Tensors&)>& layer, bool is_random = false) const {
    harness_.row("layers/" + name, [&] {
      Values values;
      Tensors inputs;
      for (const Shape& shape : shapes) inputs.push_back(values.uniform(shape).requires_grad_());
      return [=, grad = values.uniform(layer(inputs).sizes().vec())] {
        const Tensors grads = tx::autograd::grad({layer(inputs)}, inputs, {grad});
        return is_random ? grad : grads[0];
      };
    });
  }

 private:
  const Harness& harness_;
  Values sizes_ = Values::from_environment();
};

void add_attention_rows(LayerRows& rows) {
  const int64_t length = rows.draw_size(100, 400);
  const int64_t width = 8 * rows.draw_size(4, 10);
  const Shape heads = {rows.draw_size(2, 4), 6, length, width};
  const Shape grouped_heads = {heads[0], 2, length, width};
  const Tensor bias = Values(2).uniform({length, length});
  const Tensor padding_mask = Values(3).uniform({heads[0], 1, 1, length}) > -0.7;
  const auto attend = [](const Tensor& mask, double dropout_p, bool is_grouped = false) {
    return [=](const Tensors& x) {
      return tx::scaled_dot_product_attention(x[0], x[1], x[2], mask, dropout_p, false,
                                              std::nullopt, is_grouped);
    };
  };
  rows.add("attention-bias", {heads, heads, heads}, attend(bias, 0));
  rows.add("attention-padding", {heads, heads, heads}, attend(padding_mask, 0));
  rows.add("attention-dropout", {heads, heads, heads}, attend(padding_mask, 0.1), true);
  rows.add("attention-grouped", {heads, grouped_heads, grouped_heads}, attend(bias, 0, true));
}

void add_matrix_rows(LayerRows& rows) {
  const Shape matrix = {rows.draw_size(300, 1500), rows.draw_size(300, 1500)};
  const Tensor classes = Values(2).indices({matrix[0]}, matrix[1]);
  rows.add("rms-norm", {matrix, {matrix[1]}},
           [](const Tensors& x) { return tx::rms_norm(x[0], x[0].size(1), x[1]); });
  rows.add(
      "dropout", {matrix}, [](const Tensors& x) { return tx::dropout(x[0], 0.2, true); }, true);
  rows.add("cross-entropy", {matrix},
           [&](const Tensors& x) { return compat::cross_entropy(x[0], classes); });
  rows.add("cat", {matrix, matrix, matrix}, [](const Tensors& x) { return tx::cat(x, 1); });
  rows.add("stack", {matrix, matrix, matrix}, [](const Tensors& x) { return tx::stack(x, 1); });
}

template <class Module>
void add_recurrent_row(LayerRows& rows, const std::string& name) {
  const Shape input = {rows.draw_size(20, 80), rows.draw_size(5, 40), rows.draw_size(20, 100)};
  Module module(input[2], rows.draw_size(50, 250));
  Values values(2);
  Tensors parameters = move_parameters_to_device(module);
  for (const Tensor& parameter : parameters)
    parameter.set_data(values.uniform(parameter.sizes().vec(), 0.05F));
  rows.add(name, {input}, [&](const Tensors& x) { return std::get<0>(module(x[0])); });
}

void add_image_rows(LayerRows& rows) {
  const int64_t channels = 4 * rows.draw_size(3, 10);
  const int64_t edge = rows.draw_size(30, 70);
  const int64_t depth = rows.draw_size(10, 20);
  const Shape images = {rows.draw_size(3, 12), channels, edge, edge};
  const Shape volumes = {2, channels, depth, depth + 1, depth + 2};
  rows.add("conv3d", {volumes, {channels, channels, 3, 3, 3}},
           [](const Tensors& x) { return tx::conv3d(x[0], x[1]); });
  rows.add("group-norm", {images, {channels}, {channels}},
           [](const Tensors& x) { return tx::group_norm(x[0], 4, x[1], x[2]); });
  rows.add("max-pool2d", {images}, [](const Tensors& x) { return tx::max_pool2d(x[0], 3, 2, 1); });
  rows.add("max-pool3d", {volumes}, [](const Tensors& x) { return tx::max_pool3d(x[0], 2); });
  rows.add("avg-pool2d", {images}, [](const Tensors& x) { return tx::avg_pool2d(x[0], 3, 2, 1); });
  rows.add("adaptive-avg-pool2d", {images},
           [](const Tensors& x) { return tx::adaptive_avg_pool2d(x[0], {7, 7}); });
  for (const std::string mode : {"nearest", "bilinear", "bicubic"})
    rows.add("upsample-" + mode, {images},
             [&](const Tensors& x) { return upsample_2x(x[0], mode); });
}

}  // namespace

int main(int argc, char** argv) {
  const Harness harness(argc, argv);
  LayerRows rows(harness);
  add_attention_rows(rows);
  add_matrix_rows(rows);
  add_recurrent_row<tx::nn::LSTM>(rows, "lstm");
  add_recurrent_row<tx::nn::GRU>(rows, "gru");
  add_image_rows(rows);
  harness.row("layers/integer-division", [size = rows.draw_size(100'000, 900'000)] {
    Values values;
    return [a = values.indices({size}, 1 << 20), b = values.indices({size}, 1000) + 1] {
      return tx::floor_divide(a, b);
    };
  });
}
