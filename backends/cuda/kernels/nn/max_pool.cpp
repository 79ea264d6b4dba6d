// `max_pool2d`, `max_pool` and their gradients, each in one launch.
#include "ops/nn/windows/max_pool.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/codegen/window_grid.h"
#include "backends/cuda/runtime/launch_sequence.h"

namespace rote::cuda {
namespace {

// A call of a forward op or of its gradient.
class MaxPoolCall {
 public:
  template <class GetAxis>
  MaxPoolCall(KernelSetup& setup, bool is_backward, bool is_adaptive, const GetAxis& get_axis)
      : setup_(setup),
        is_backward_(is_backward),
        is_adaptive_(is_adaptive),
        input_(is_backward ? setup.output() : setup.input(0)),
        output_(is_backward ? setup.input(1) : setup.output(0)),
        winners_(is_backward ? setup.input(2) : setup.output(1)),
        layout_(input_, output_, 2, input_.rank() - 2),
        axes_(get_spatial_windows(input_, output_, get_axis)) {
    if (is_backward) {
      avoid_input_copy(setup, 0);
      setup.read_as(1, layout_.get_spec(output_));
      setup.read_as(2, layout_.get_spec(winners_));
      setup.write_as(0, layout_.get_spec(input_));
    } else {
      setup.read_as(0, layout_.get_spec(input_));
      setup.write_as(0, layout_.get_spec(output_));
      setup.write_as(1, layout_.get_spec(winners_));
    }
  }

  // Each tile is held in registers, and each window is compiled into a kernel of its own.
  bool supports_tiles() const {
    constexpr Index kMaxSpan = 5;
    constexpr Index kMaxStride = 3;
    const auto is_small = [](const geometry::AxisWindows& axis) {
      return (axis.kernel_size - 1) * axis.dilation.value < kMaxSpan &&
             axis.stride.value <= kMaxStride;
    };
    return std::ranges::all_of(axes_, is_small) && input_.numel() >= kMinVectorizedElements &&
           index_type(std::max(input_.numel(), output_.numel())) == "int";
  }

  Launch prepare_tiles() const {
    const geometry::AxisWindows& down = axes_[1];
    const geometry::AxisWindows& across = axes_[2];
    const int channels = get_vector_width(input_.dtype(), layout_.inner_size);
    const int columns =
        layout_.inner_size > 1
            ? 1
            : get_vector_width(input_.dtype(), std::gcd(input_.size(3), output_.size(3)));
    setup_.require_alignment();

    const Index inner_groups = layout_.inner_size / channels;
    const Index tile_rows =
        is_backward_ ? ceil_div(input_.size(2), down.stride.value) : output_.size(2);
    const Index tile_columns = is_backward_
                                   ? ceil_div(input_.size(3), columns * across.stride.value)
                                   : output_.size(3) / columns;
    const Index tile_count = layout_.outer_size * tile_rows * tile_columns * inner_groups;
    const gpu::MaxPoolTiles tiles = {
        geometry::Divisor::create(inner_groups), geometry::Divisor::create(tile_columns),
        geometry::Divisor::create(tile_rows),    static_cast<int>(tile_count),
        static_cast<int>(layout_.inner_size),    static_cast<int>(input_.size(2)),
        static_cast<int>(input_.size(3)),        static_cast<int>(output_.size(2)),
        static_cast<int>(output_.size(3))};
    const auto format_window = [](const geometry::AxisWindows& axis) {
      return formatted("StaticWindow<{}, {}, {}, {}>", axis.kernel_size, axis.stride.value,
                       axis.padding, axis.dilation.value);
    };
    return create_launch(
        "nn/max_pool_tiles.h",
        formatted("TiledMaxPool{}<{}, {}, {}, {}, {}>", get_suffix(), type_name(input_.dtype()),
                  format_window(down), format_window(across), columns, channels),
        tiles, get_block_count(tile_count));
  }

  Launch prepare_general() const {
    gpu::MaxPoolShape shape = {};
    std::ranges::copy(axes_, shape.axes);
    Index max_coordinate = 0;
    for (const geometry::AxisWindows& axis : axes_)
      max_coordinate = std::max(max_coordinate, get_max_coordinate(axis, is_adaptive_));
    const WindowLaunch launch(setup_, layout_,
                              {is_backward_ ? output_ : input_, is_backward_ ? input_ : output_, 2,
                               input_.rank() - 2, max_coordinate, estimate_row_length()});
    shape.grid = launch.grid;
    return create_launch(
        "nn/max_pool.h",
        formatted("MaxPool{}<{}, {}, {}, {}>", get_suffix(), type_name(input_.dtype()),
                  type_name(winners_.dtype()), is_adaptive_, launch.thread_type),
        shape, launch.block_count);
  }

 private:
  std::string_view get_suffix() const { return is_backward_ ? "Gradient" : ""; }

  Index estimate_row_length() const {
    const geometry::AxisWindows& axis = axes_.back();
    const Index from = axis.input_size.value;
    const Index to = axis.output_size.value;
    if (is_adaptive_) return is_backward_ ? ceil_div(to, from) : ceil_div(from, to);
    return is_backward_ ? std::min(to, ceil_div(axis.kernel_size, axis.stride.value))
                        : std::min(from, axis.kernel_size);
  }

  template <class Shape>
  Launch create_launch(std::string_view header, const std::string& type, const Shape& shape,
                       Index block_count) const {
    LaunchSequence steps(setup_);
    steps.add([kernel = DeviceKernel<Shape, gpu::MaxPoolArgs>(setup_.device(), {header, type}),
               shape, block_count, is_backward = is_backward_](const KernelArgs& args) {
      kernel(block_count, shape,
             {args.out<void>(0), args.in<void>(is_backward ? 1 : 0),
              is_backward ? args.mutated<void>(2) : args.out<void>(1)});
    });
    return steps.finish();
  }

  KernelSetup& setup_;
  bool is_backward_;
  bool is_adaptive_;
  // The forward op's operands, or the gradients that have their shapes.
  const TensorSpec& input_;
  const TensorSpec& output_;
  const TensorSpec& winners_;
  WindowLayout layout_;
  SpatialWindows axes_;
};

Launch prepare_max_pool2d(KernelSetup& setup, bool is_backward) {
  const MaxPoolCall pool(setup, is_backward, false,
                         [&](Index axis) { return setup.attrs<PoolAttrs>().along(axis); });
  return pool.supports_tiles() ? pool.prepare_tiles() : pool.prepare_general();
}

Launch prepare_max_pool(KernelSetup& setup, bool is_backward) {
  const auto& attrs = setup.attrs<MaxPoolAttrs>();
  const MaxPoolCall pool(setup, is_backward, attrs.is_adaptive(),
                         [&](Index axis) { return attrs.get_window_axis(axis); });
  return pool.prepare_general();
}

void attach_with_gradient(const std::string& op, Launch (*prepare)(KernelSetup&, bool)) {
  for (const bool is_backward : {false, true}) {
    attach(is_backward ? op + "_backward" : op,
           {.name = "direct",
            .dtypes = kFloatingDtypes,
            .prepare = [=](KernelSetup& setup) { return prepare(setup, is_backward); },
            .handles_skip = true,
            .priority = kGeneralPriority});
  }
}

[[maybe_unused]] const bool kAttached = [] {
  attach_with_gradient("max_pool2d", prepare_max_pool2d);
  attach_with_gradient("max_pool", prepare_max_pool);
  return true;
}();

}  // namespace
}  // namespace rote::cuda
