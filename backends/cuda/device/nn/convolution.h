// Direct convolutions for calls that cuDNN does not support. Operands are contiguous, and sums are
// in float64.
#pragma once

#include "backends/cuda/device/nn/window_arguments.h"
#include "backends/cuda/device/values.h"

namespace rote::gpu {

template <class T, class I>
struct DirectConvolution {
  using Shape = ConvolutionShape;
  using Args = ConvolutionArgs;

  /// Coordinates along depth, height and width, and the index of the plane that they are in.
  struct Position {
    I plane;
    I coordinates[3];
  };

  template <class GetSize>
  static Position split_index(I index, const GetSize& get_size) {
    Position position = {index, {}};
    ROTE_UNROLL
    for (int axis = 2; axis >= 0; --axis)
      position.coordinates[axis] = get_size(axis).extract_remainder(position.plane);
    return position;
  }

  template <class GetSize>
  static I join_index(I plane, I z, I y, I x, const GetSize& get_size) {
    const auto size = [&](int axis) { return static_cast<I>(get_size(axis).value); };
    return ((plane * size(0) + z) * size(1) + y) * size(2) + x;
  }

  static auto get_input_sizes(const Shape& shape) {
    return [&shape](int axis) { return shape.axes[axis].input_size; };
  }
  static auto get_output_sizes(const Shape& shape) {
    return [&shape](int axis) { return shape.axes[axis].output_size; };
  }
  static auto get_kernel_sizes(const Shape& shape) {
    return [&shape](int axis) { return shape.kernel_sizes[axis]; };
  }

  static Opmath<T> load(const void* array, I index) {
    return cast<Opmath<T>>(static_cast<const T*>(array)[index]);
  }
};

/// A thread for each element of the output.
template <class T, class I>
struct Convolve : DirectConvolution<T, I> {
  using Base = DirectConvolution<T, I>;

  static void run(const ConvolutionShape& shape, const ConvolutionArgs& args) {
    if (global_index() >= shape.element_count) return;
    auto [batch, output] = Base::split_index(global_index(), Base::get_output_sizes(shape));
    const I filter_in_group = shape.group_filters.extract_remainder(batch);
    const auto channels = static_cast<I>(shape.group_channels.value);
    const I first_plane = batch * channels;
    const I filter =
        shape.groups.extract_remainder(batch) * shape.group_filters.value + filter_in_group;
    geometry::Window<I> windows[3];
    ROTE_UNROLL
    for (int axis = 0; axis < 3; ++axis) windows[axis] = shape.axes[axis].get_window(output[axis]);
    const auto get_input = [&](int axis, I tap) -> I {
      return windows[axis].origin + tap * static_cast<I>(shape.axes[axis].dilation.value);
    };

    double sum = args.bias != nullptr ? Base::load(args.bias, filter) : 0;
    for (I z = windows[0].begin; z < windows[0].end; ++z) {
      for (I y = windows[1].begin; y < windows[1].end; ++y) {
        for (I x = windows[2].begin; x < windows[2].end; ++x) {
          for (I channel = 0; channel < channels; ++channel)
            sum += Base::load(args.input, Base::join_index(first_plane + channel, get_input(0, z),
                                                           get_input(1, y), get_input(2, x),
                                                           Base::get_input_sizes(shape))) *
                   Base::load(args.weight, Base::join_index(filter * channels + channel, z, y, x,
                                                            Base::get_kernel_sizes(shape)));
        }
      }
    }
    static_cast<T*>(args.output)[global_index()] = cast<T>(sum);
  }
};

/// A thread for each element of the input. `args.output` is the output's gradient.
template <class T, class I>
struct ConvolveInputGradient : DirectConvolution<T, I> {
  using Base = DirectConvolution<T, I>;

  static void run(const ConvolutionShape& shape, const ConvolutionArgs& args) {
    if (global_index() >= shape.element_count) return;
    auto [batch, input] = Base::split_index(global_index(), Base::get_input_sizes(shape));
    const I channel = shape.group_channels.extract_remainder(batch);
    const auto channels = static_cast<I>(shape.group_channels.value);
    const auto filters = static_cast<I>(shape.group_filters.value);
    const I first_plane = batch * filters;
    const I first_filter = shape.groups.extract_remainder(batch) * filters;

    double sum = 0;
    for (I kz = 0; kz < shape.axes[0].kernel_size; ++kz) {
      const I z = shape.axes[0].find_output(input[0], kz);
      for (I ky = 0; ky < shape.axes[1].kernel_size && z >= 0; ++ky) {
        const I y = shape.axes[1].find_output(input[1], ky);
        for (I kx = 0; kx < shape.axes[2].kernel_size && y >= 0; ++kx) {
          const I x = shape.axes[2].find_output(input[2], kx);
          for (I filter = 0; filter < (x >= 0 ? filters : 0); ++filter)
            sum += Base::load(args.output, Base::join_index(first_plane + filter, z, y, x,
                                                            Base::get_output_sizes(shape))) *
                   Base::load(args.weight,
                              Base::join_index((first_filter + filter) * channels + channel, kz, ky,
                                               kx, Base::get_kernel_sizes(shape)));
        }
      }
    }
    static_cast<T*>(args.input)[global_index()] = cast<T>(sum);
  }
};

/// A warp for each weight and each chunk of the output's positions. It writes [chunks, weights] of
/// `Result`. Adjacent warps take adjacent weights, which read nearly the same elements.
template <class T, class I, class Result>
struct ConvolveWeightGradient : DirectConvolution<T, I> {
  using Base = DirectConvolution<T, I>;

  static void run(const ConvolutionShape& shape, const ConvolutionArgs& args) {
    const long warp = global_index() / kWarp;
    if (warp >= shape.element_count) return;
    auto [chunk, taps] = Base::split_index(warp, Base::get_kernel_sizes(shape));
    const I channel = shape.group_channels.extract_remainder(chunk);
    const I filter = shape.group_filters.extract_remainder(chunk);
    const I group = shape.groups.extract_remainder(chunk);
    const auto end =
        static_cast<I>(geometry::get_min((chunk + 1) * shape.chunk_size, shape.position_count));

    double sum = 0;
    for (I index = chunk * shape.chunk_size + thread_index() % kWarp; index < end; index += kWarp) {
      const auto [batch, output] = Base::split_index(index, Base::get_output_sizes(shape));
      I input[3];
      bool is_inside = true;
      ROTE_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        input[axis] = shape.axes[axis].get_input(output[axis], taps[axis]);
        is_inside =
            is_inside && input[axis] >= 0 && input[axis] < shape.axes[axis].input_size.value;
      }
      if (!is_inside) continue;
      const I image = batch * static_cast<I>(shape.groups.value) + group;
      sum += Base::load(args.output,
                        Base::join_index(image * shape.group_filters.value + filter, output[0],
                                         output[1], output[2], Base::get_output_sizes(shape))) *
             Base::load(args.input,
                        Base::join_index(image * shape.group_channels.value + channel, input[0],
                                         input[1], input[2], Base::get_input_sizes(shape)));
    }
    for (int mask = kWarp / 2; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
    if (thread_index() % kWarp == 0) static_cast<Result*>(args.weight)[warp] = cast<Result>(sum);
  }
};

}  // namespace rote::gpu
