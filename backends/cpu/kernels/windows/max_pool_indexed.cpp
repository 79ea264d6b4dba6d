// `max_pool`: arbitrary windows over one to three axes, with the argmax indices.
#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "backends/common/window_layout.h"
#include "backends/cpu/runtime/kernels.h"
#include "ops/nn/windows/max_pool.h"
#include "rote/extend/parallel.h"

namespace rote::cpu {
namespace {

Index count_positions(const TensorSpec& images) {
  return images.numel() / images.size(0) / images.size(1);
}

template <class T>
class Forward {
 public:
  explicit Forward(KernelSetup& setup)
      : layout_(setup.input(0), setup.output(), 2, setup.output().rank() - 2),
        input_size_(count_positions(setup.input(0))) {
    setup.read_as(0, layout_.get_spec(setup.input(0), dtype_of<T>()));
    setup.write_as(0, layout_.get_spec(setup.output(0), dtype_of<T>()));
    setup.write_as(1, layout_.get_spec(setup.output(1)));
    const auto& attrs = setup.attrs<MaxPoolAttrs>();
    axes_ = get_spatial_windows(setup.input(0), setup.output(),
                                [&](Index axis) { return attrs.get_window_axis(axis); });
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      Index max_length = 1;
      for (Index output = 0; output < axes_[axis].output_size.value; ++output) {
        const Window& window =
            windows_[axis].emplace_back(attrs.is_adaptive() ? axes_[axis].get_window<true>(output)
                                                            : axes_[axis].get_window(output));
        max_length = std::max(max_length, window.end - window.begin);
      }
      window_size_ *= max_length;
      setup.count_held_bytes(windows_[axis].size() * sizeof(Window));
    }
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("max_pool", dtype_of<T>());
    const Index depth = std::ssize(windows_[0]);
    const Index height = std::ssize(windows_[1]);
    const Index row_size = std::ssize(windows_[2]) * layout_.inner_size;
    parallel_for(cost, layout_.outer_size * depth * height, row_size * window_size_,
                 [&](Index begin, Index end) {
                   for (Index row = begin; row < end; ++row)
                     pool_row(
                         args.in<T>(0) + row / height / depth * input_size_ * layout_.inner_size,
                         windows_[0][row / height % depth], windows_[1][row % height],
                         args.out<T>(0) + row * row_size, args.out<Index>(1) + row * row_size);
                 });
  }

 private:
  using Window = geometry::Window<Index>;

  void pool_row(const T* input, const Window& depth_window, const Window& height_window, T* maxima,
                Index* indices) const {
    for (const Window& width_window : windows_[2]) {
      for (Index inner = 0; inner < layout_.inner_size; ++inner)
        std::tie(*maxima++, *indices++) =
            find_maximum(input + inner, depth_window, height_window, width_window);
    }
  }

  // Ties keep the first value; among NaNs, the last is kept.
  std::pair<T, Index> find_maximum(const T* input, Window depth_window, Window height_window,
                                   Window width_window) const {
    T maximum = -std::numeric_limits<T>::infinity();
    Index max_index = -1;
    for (Index kz = depth_window.begin; kz < depth_window.end; ++kz) {
      for (Index ky = height_window.begin; ky < height_window.end; ++ky) {
        const Index z = depth_window.origin + kz * axes_[0].dilation.value;
        const Index y = height_window.origin + ky * axes_[1].dilation.value;
        const Index row = (z * axes_[1].input_size.value + y) * axes_[2].input_size.value;
        for (Index kx = width_window.begin; kx < width_window.end; ++kx) {
          const Index index = row + width_window.origin + kx * axes_[2].dilation.value;
          const T value = input[index * layout_.inner_size];
          if (value > maximum || std::isnan(value) || max_index < 0) {
            maximum = value;
            max_index = index;
          }
        }
      }
    }
    return {maximum, max_index};
  }

  WindowLayout layout_;
  Index input_size_;
  Index window_size_ = 1;
  SpatialWindows axes_;
  std::array<std::vector<Window>, WindowLayout::kMaxAxes> windows_;
};

template <class T>
class Gradient {
 public:
  explicit Gradient(KernelSetup& setup)
      : layout_(setup.output(), setup.input(1), 2, setup.output().rank() - 2),
        input_size_(count_positions(setup.output())),
        output_size_(count_positions(setup.input(1))) {
    setup.read_as(0, setup.input(0));
    setup.read_as(1, layout_.get_spec(setup.input(1), dtype_of<T>()));
    setup.read_as(2, layout_.get_spec(setup.input(2)));
    setup.write_as(0, layout_.get_spec(setup.output(), dtype_of<T>()));
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("max_pool_backward", dtype_of<T>());
    const Index inner_size = layout_.inner_size;
    parallel_for(cost, layout_.outer_size, input_size_ * inner_size, [&](Index begin, Index end) {
      const T* grad = args.in<T>(1) + begin * output_size_ * inner_size;
      const Index* max_index = args.in<Index>(2) + begin * output_size_ * inner_size;
      for (Index outer = begin; outer < end; ++outer) {
        T* sums = args.out<T>() + outer * input_size_ * inner_size;
        std::fill_n(sums, input_size_ * inner_size, T{0});
        for (Index output = 0; output < output_size_; ++output) {
          for (Index inner = 0; inner < inner_size; ++inner, ++grad, ++max_index) {
            if (*max_index >= 0 && *max_index < input_size_)
              sums[*max_index * inner_size + inner] += *grad;
          }
        }
      }
    });
  }

 private:
  WindowLayout layout_;
  Index input_size_;
  Index output_size_;
};

[[maybe_unused]] const bool kAttached = [] {
  attach_floating<Forward>("max_pool", "direct");
  attach_floating<Gradient>("max_pool_backward", "direct");
  return true;
}();

}  // namespace
}  // namespace rote::cpu
