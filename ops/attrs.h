// The attribute structs of the built-in ops, which their kernels read. Each attribute is documented
// in its op's registration.
#pragma once

#include <optional>
#include <string>

#include "ops/optim/optimizer_updates.h"
#include "rote/functions.h"

#pragma GCC visibility push(default)  // For the CUDA library.
namespace rote {

struct CopyAttrs {
  std::optional<Dtype> dtype = {};
  bool non_blocking = false;
};

struct AxisAttrs {
  std::int64_t dim = 0;
};

struct IndexAttrs {
  std::int64_t dim = 0;
  bool from_end = false;
};

struct ReduceAttrs {
  Dims dim = {};
  bool keepdim = false;
  std::optional<Dtype> dtype = {};

  /// A bit mask of the reduced axes.
  std::uint64_t axes(std::int64_t rank) const;
  /// `sizes` with the reduced axes set to 1 (the output shape with keepdim).
  Dims kept_sizes(IntArrayRef sizes) const;
  /// The number of input elements that are reduced into each output element.
  std::int64_t count(IntArrayRef sizes) const;
};

struct FlipAttrs {
  Dims dims = {};

  std::uint64_t axes(std::int64_t rank) const {
    return dims.empty() ? 0 : ReduceAttrs{dims}.axes(rank);
  }
};

struct ArgmaxAttrs {
  std::optional<std::int64_t> dim = {};
  bool keepdim = false;
};

struct ScanAttrs {
  std::int64_t dim = 0;
  std::optional<Dtype> dtype = {};
};

struct SortAttrs {
  std::int64_t dim = -1;
  bool descending = false;
  std::optional<std::int64_t> count = {};
};

struct SearchAttrs {
  bool right = false;
};

struct PositionsAttrs {
  std::int64_t count = 0;
};

struct RequireAttrs {
  std::string op = {};
  std::string message = {};

  [[noreturn]] void raise() const;
};

struct ArangeAttrs {
  Scalar start = 0;
  Scalar step = 1;
};

struct UniformAttrs {
  double from = 0;
  double to = 1;
};

struct NormalAttrs {
  double mean = 0;
  double std = 1;
};

struct RandintAttrs {
  std::int64_t low = 0;
  std::int64_t high = 2;
};

/// A sliding window along one axis of an image.
struct WindowAxis {
  std::int64_t kernel;
  std::int64_t stride;
  std::int64_t padding;
  std::int64_t dilation;

  /// The number of windows along an axis of size `extent`. Throws if no window fits.
  std::int64_t count(std::int64_t extent, bool ceil_mode = false) const;
  /// The input index that `tap` of `window` reads. An index outside the image is padding.
  std::int64_t source(std::int64_t window, std::int64_t tap) const {
    return window * stride - padding + tap * dilation;
  }
};

struct ConvAttrs {
  Dims stride = {1};
  Dims padding = {0};
  Dims dilation = {1};
  std::int64_t groups = 1;

  /// Axis 0 is the height and 1 the width.
  WindowAxis along(std::size_t axis, std::int64_t kernel) const;
};

struct PoolAttrs {
  static constexpr std::int64_t kMaxKernelSize = 4096;

  Dims kernel_size = {1};
  Dims stride = {};
  Dims padding = {0};
  Dims dilation = {1};
  bool ceil_mode = false;

  WindowAxis along(std::size_t axis) const;
  /// Converts argmax taps (offsets within a window) to flat indices into a plane of `width`
  /// columns.
  Tensor convert_taps_to_indices(const Tensor& taps, std::int64_t width) const;
};

struct BatchNormAttrs {
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

struct LayerNormAttrs {
  Dims normalized_shape = {};
  double eps = 1e-5;
};

struct GroupNormAttrs {
  std::int64_t groups = 1;
  double eps = 1e-5;
};

struct CrossEntropyAttrs {
  Reduction reduction = Reduction::Mean;
  std::int64_t ignore_index = -100;
  double label_smoothing = 0;
};

}  // namespace rote
#pragma GCC visibility pop
