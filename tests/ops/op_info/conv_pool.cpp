// Ops that slide a window over images, with references in plain loops.
#include "tests/ops/op_info/conv_pool.h"

#include <algorithm>
#include <array>

namespace rote::test {
namespace {

std::string format_list(const Shape& values) { return to_string(IntArrayRef(values)); }

Shape concatenate(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Window {
  Window(Random& random, Index axis_count, Index scale, bool pads_half) {
    // Volumes have about as many elements as images.
    const Index max_extra = axis_count == 3 ? 2 + scale / 5 : 2 + scale;
    for (Index axis = 0; axis < axis_count; ++axis) {
      kernel.push_back(random.between(1, 3));
      stride.push_back(random.between(1, 2));
      dilation.push_back(random.between(1, 2));
      padding.push_back(random.between(0, pads_half ? kernel[axis] / 2 : axis_count == 3 ? 1 : 2));
      size.push_back((kernel[axis] - 1) * dilation[axis] + random.between(1, max_extra));
    }
  }

  Shape get_output_size(bool ceil_mode = false) const {
    Shape counts;
    for (std::size_t axis = 0; axis < size.size(); ++axis) {
      const Index slack = size[axis] + 2 * padding[axis] - (kernel[axis] - 1) * dilation[axis] - 1;
      const bool one_more = ceil_mode && slack % stride[axis] != 0 &&
                            (slack / stride[axis] + 1) * stride[axis] < size[axis] + padding[axis];
      counts.push_back(slack / stride[axis] + (one_more ? 2 : 1));
    }
    return counts;
  }

  // Calls `visit(tap, input)` for the taps of the window at `output` that are inside the image.
  // All three are full indices; the caller sets their first two elements.
  void for_each_tap(const Shape& output, const std::function<void(Shape&, Shape&)>& visit) const {
    for_each_index(concatenate({1, 1}, kernel), [&](Shape tap) {
      Shape input = output;
      for (std::size_t axis = 0; axis < size.size(); ++axis) {
        Index& position = input[2 + axis];
        position = position * stride[axis] - padding[axis] + tap[2 + axis] * dilation[axis];
        if (position < 0 || position >= size[axis]) return;
      }
      visit(tap, input);
    });
  }

  AttributeStrings format_attributes(AttributeStrings others) const {
    others.insert(others.end(), {{"stride", format_list(stride)},
                                 {"padding", format_list(padding)},
                                 {"dilation", format_list(dilation)}});
    return others;
  }

  Shape kernel, stride, dilation, padding, size;
};

Tensor sample_images(Random& random, const Shape& leading, const Shape& spatial) {
  Tensor values = random.uniform(concatenate(leading, spatial));
  if (spatial.size() == 1 || random.random_bool()) return values;
  return values.to(spatial.size() == 2 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d);
}

template <Index AxisCount>
Sample sample_convolution(Random& random, Index scale) {
  const Window window(random, AxisCount, scale, false);
  const Index groups = random.between(1, 2);
  const Index max_channels = AxisCount == 3 ? 2 + scale / 3 : 1 + scale;
  const Index channels = random.between(1, max_channels);
  const Index filters = random.between(1, max_channels);
  const auto reference = [=](const Tensors& x) {
    return tabulate(concatenate({x[0].size(0), groups * filters}, window.get_output_size()),
                    [&](const Shape& output) {
                      double sum = x[2].defined() ? at(x[2], output[1]) : 0;
                      window.for_each_tap(output, [&](Shape& tap, Shape& input) {
                        for (tap[0] = output[1]; tap[1] < channels; ++tap[1]) {
                          input[1] = output[1] / filters * channels + tap[1];
                          sum += at(x[0], input) * at(x[1], tap);
                        }
                      });
                      return sum;
                    });
  };
  return {{sample_images(random, {random.between(1, 3), groups * channels}, window.size),
           sample_images(random, {groups * filters, channels}, window.kernel),
           random.between(0, 3) > 0 ? random.uniform({groups * filters}, 0.5, 1.5) : Tensor()},
          reference,
          window.format_attributes({{"groups", std::to_string(groups)}})};
}

Sample sample_sliding_pool(Random& random, Index axis_count, Index scale) {
  const Window window(random, axis_count, scale, true);
  const bool ceil_mode = random.random_bool();
  const auto reference = [=](const Tensors& x) {
    return tabulate(concatenate({x[0].size(0), x[0].size(1)}, window.get_output_size(ceil_mode)),
                    [&](const Shape& output) {
                      double maximum = -HUGE_VAL;
                      window.for_each_tap(output, [&](Shape&, Shape& input) {
                        maximum = std::max(maximum, at(x[0], input));
                      });
                      return maximum;
                    });
  };
  return {
      {sample_images(random, {random.between(1, 3), random.between(1, 3 * scale)}, window.size)},
      reference,
      window.format_attributes({{"kernel_size", format_list(window.kernel)},
                                {"ceil_mode", ceil_mode ? "true" : "false"}})};
}

Sample sample_adaptive_pool(Random& random, Index axis_count, Index scale) {
  Shape input_size, output_size;
  for (Index axis = 0; axis < axis_count; ++axis) {
    input_size.push_back(random.between(1, 4 + scale / axis_count));
    output_size.push_back(random.between(1, 3 + scale / 10));
  }
  const auto reference = [=](const Tensors& x) {
    return tabulate(
        concatenate({x[0].size(0), x[0].size(1)}, output_size), [&](const Shape& output) {
          Tensor window = x[0][output[0]][output[1]];
          for (Index axis = 0; axis < axis_count; ++axis) {
            const Index from = input_size[axis], to = output_size[axis], i = output[2 + axis];
            window = window.slice(axis, i * from / to, ((i + 1) * from + to - 1) / to);
          }
          return std::ranges::max(get_values(window));
        });
  };
  return {{sample_images(random, {random.between(1, 3), random.between(1, 3 * scale)}, input_size)},
          reference,
          {{"output_size", format_list(output_size)}}};
}

Sample sample_max_pool2d(Random& random, Index scale) {
  return sample_sliding_pool(random, 2, scale);
}

Sample sample_max_pool(Random& random, Index scale) {
  const Index axis_count = random.between(1, 3);
  return (random.random_bool() ? sample_sliding_pool : sample_adaptive_pool)(random, axis_count,
                                                                             scale);
}

// Average pooling over several axes. Interpolation along one axis has its own OpInfo.
Sample sample_average_pool(Random& random, Index scale) {
  const Index axis_count = random.between(2, 3);
  Window window(random, axis_count, scale, true);
  window.dilation.assign(axis_count, 1);
  const std::string method =
      std::array{"window_sum", "window_mean", "window_mean_inside"}[random.between(0, 2)];
  const Shape output_size = window.get_output_size();
  const auto reference = [=](const Tensors& x) {
    return tabulate(concatenate({x[0].size(0), x[0].size(1)}, output_size),
                    [&](const Shape& output) {
                      double sum = 0, inside_count = 0, tap_count = 1;
                      window.for_each_tap(output, [&](Shape&, Shape& input) {
                        sum += at(x[0], input);
                        ++inside_count;
                      });
                      for (const Index size : window.kernel) tap_count *= static_cast<double>(size);
                      return sum / (method == "window_sum"    ? 5
                                    : method == "window_mean" ? tap_count
                                                              : inside_count);
                    });
  };
  return {
      {sample_images(random, {random.between(1, 3), random.between(1, 3 * scale)}, window.size)},
      reference,
      {{"dim", "2"},
       {"from", format_list(window.size)},
       {"to", format_list(output_size)},
       {"method", method},
       {"step", std::to_string(window.stride[0])},
       {"step2", std::to_string(window.stride[1])},
       {"step3", std::to_string(window.stride.back())},
       {"kernel", format_list(window.kernel)},
       {"padding", format_list(window.padding)},
       {"divisor", "5"}}};
}

}  // namespace

std::vector<OpInfo> get_conv_pool_op_infos() {
  return {{"conv2d", sample_convolution<2>},
          {"conv3d", sample_convolution<3>},
          {"max_pool2d", sample_max_pool2d},
          {"max_pool", sample_max_pool},
          {"resample", sample_average_pool}};
}

}  // namespace rote::test
