// The op that implements average pooling and interpolation. Its weights are separable: a product of
// one factor per axis.
#include "ops/nn/windows/resample.h"

#include <array>
#include <cmath>

#include "ops/helpers.h"

namespace rote {
namespace {

using Method = geometry::ResampleMethod;

constexpr double kMaxSize = 1 << 30;
const AttributeOptions kPlan = {.affects = Affects::Plan};
const AttributeOptions kSize = {.affects = Affects::Plan, .min = 1, .max = kMaxSize};
const AttributeOptions kNonNegative = {.affects = Affects::Plan, .min = 0, .max = kMaxSize};
constexpr std::array kSteps = {&ResampleAttrs::step, &ResampleAttrs::step2, &ResampleAttrs::step3};

void check_attrs(const ResampleAttrs& attrs) {
  const std::size_t count = attrs.from.size();
  if (count < 1 || count > kSteps.size() || attrs.to.size() != count)
    fail("attributes 'from' and 'to' must have the same length, from 1 to 3, got {} and {}", count,
         attrs.to.size());
  for (const auto& [name, size] :
       {std::pair("kernel", attrs.kernel.size()), {"padding", attrs.padding.size()}}) {
    if (size != 1 && size != count)
      fail("attribute '{}' must have 1 or {} values, got {}", name, count, size);
  }
  if (attrs.divisor == 0) fail("attribute 'divisor' must not be 0");
  for (std::size_t axis = 0; axis < count && attrs.method < Method::Area; ++axis) {
    if (attrs.*kSteps[axis] < 1)
      fail("the step between windows must be at least 1, got {}", attrs.*kSteps[axis]);
  }
}

void infer_shape(const ShapeInference& shapes) {
  const auto& attrs = shapes.attrs<ResampleAttrs>();
  check_attrs(attrs);
  const ShapeSlot input = shapes.input(0);
  input.set_rank(shapes.output()->rank());
  shapes.output().set_rank(input->rank());
  if (!input->has_rank()) return;
  const int64_t first = wrap_axis(attrs.dim, input->rank());
  const int64_t end = first + std::ssize(attrs.from);
  if (end > input->rank())
    fail("input must have at least {} dimensions, got {}", end, input->rank());
  for (int64_t axis = 0; axis < input->rank(); ++axis) {
    if (axis < first || axis >= end) {
      unify(input[axis], shapes.output()[axis]);
      continue;
    }
    input[axis].set((attrs.transposed ? attrs.to : attrs.from)[axis - first]);
    shapes.output()[axis].set((attrs.transposed ? attrs.from : attrs.to)[axis - first]);
  }
}

const Op& kResample =
    define_op("resample",
              "Makes each element along 1 to 3 dimensions a weighted sum of its neighbours.")
        .input("self", "A tensor.")
        .attribute(&ResampleAttrs::dim, "dim", "The first of the consecutive dimensions.", kPlan)
        .attribute(&ResampleAttrs::from, "from", "The input sizes of those dimensions.", kSize)
        .attribute(&ResampleAttrs::to, "to", "The output sizes of those dimensions.", kSize)
        .attribute(&ResampleAttrs::method, "method", "How the weights are computed.",
                   {.affects = Affects::Plan,
                    .choices = {"window_sum", "window_mean", "window_mean_inside", "area",
                                "nearest", "nearest_exact", "linear", "cubic"}})
        .attribute(&ResampleAttrs::step, "step",
                   "The distance between outputs, in input elements, along the first dimension.",
                   kNonNegative)
        .attribute(&ResampleAttrs::step2, "step2", "The same along the second.", kNonNegative)
        .attribute(&ResampleAttrs::step3, "step3", "The same along the third.", kNonNegative)
        .attribute(&ResampleAttrs::kernel, "kernel", "The window size.", kSize)
        .attribute(&ResampleAttrs::padding, "padding", "Zeros on each side of the windows.",
                   kNonNegative)
        .attribute(&ResampleAttrs::divisor, "divisor", "Divides the results of window_sum.", kPlan)
        .attribute(&ResampleAttrs::align_corners, "align_corners",
                   "Aligns the first output with the first input.", kPlan)
        .attribute(&ResampleAttrs::transposed, "transposed",
                   "Applies the transposed operator, which computes the gradient.", kPlan)
        .shape(infer_shape)
        .layout([](const LayoutQuery& query) {
          return dense_strides(query.sizes, image_format(query.inputs));
        })
        .gradient({}, [](const Backward& b) {
          ResampleAttrs transpose = b.attrs<ResampleAttrs>();
          transpose.transposed = !transpose.transposed;
          b.compute(0, ROTE_OP(resample), {b.grad()}, transpose);
        });

Method parse_mode(std::string_view mode, int64_t axes) {
  if (mode == "nearest") return Method::Nearest;
  if (mode == "nearest-exact") return Method::NearestExact;
  if (mode == "area") return Method::Area;
  if (mode == "bicubic" && axes == 2) return Method::Cubic;
  if (mode != (axes == 1 ? "linear" : axes == 2 ? "bilinear" : "trilinear"))
    fail("interpolate: mode '{}' is not supported for {} spatial dimensions", mode, axes);
  return Method::Linear;
}

}  // namespace

void ResampleAttrs::set_step(std::size_t axis, double value) { this->*kSteps[axis] = value; }

geometry::ResampleAxis ResampleAttrs::get_axis(std::size_t axis) const {
  constexpr auto kCreate = geometry::Divisor::create;
  const double spacing = this->*kSteps[axis];
  return {{kCreate(from[axis]), kCreate(to[axis]), kCreate(static_cast<int64_t>(spacing)),
           kCreate(1), kernel[axis % kernel.size()], padding[axis % padding.size()]},
          spacing,
          spacing > 0 ? 1 / spacing : 0,
          axis == 0 ? divisor : 1,
          align_corners};
}

Tensor interpolate_impl(const Tensor& input, IntArrayRef size, ArrayRef<double> scale_factor,
                        std::string_view mode, bool align_corners, bool recompute_scale_factor) {
  const int64_t count = input.dim() - 2;
  if (count < 1 || count > 3 || size.empty() == scale_factor.empty() ||
      (scale_factor.size() > 1 && std::ssize(scale_factor) != count))
    fail(
        "interpolate: expected input [batch, channels, 1 to 3 spatial sizes] and exactly one of "
        "size and scale_factor, with 1 value or one per spatial dimension: input is {}, size={}, "
        "scale_factor has {} values",
        input.spec(), size, scale_factor.size());
  const Method method = parse_mode(mode, count);
  if (align_corners && method < Method::Linear)
    fail("interpolate: align_corners=true requires a linear or cubic mode, got '{}'", mode);
  ResampleAttrs attrs = {
      .dim = 2, .from = {}, .to = {}, .method = method, .align_corners = align_corners};
  for (int64_t axis = 0; axis < count; ++axis) {
    const int64_t from = input.size(2 + axis);
    const double factor = scale_factor.empty() ? 0 : scale_factor[axis % scale_factor.size()];
    const int64_t to = size.empty()
                           ? Scalar(std::floor(static_cast<double>(from) * factor)).toLong()
                           : expand_per_axis("interpolate", "size", size, count)[axis];
    if (from < 1 || to < 1)
      fail("interpolate: input and output sizes must be positive, got {} and {}", from, to);
    const int64_t ends = align_corners ? 1 : 0;
    const bool by_factor = factor > 0 && !recompute_scale_factor && !align_corners && to != from;
    const double step = by_factor ? 1 / factor
                                  : static_cast<double>(from - ends) /
                                        static_cast<double>(std::max<int64_t>(to - ends, 1));
    attrs.from.push_back(from);
    attrs.to.push_back(to);
    attrs.set_step(axis, step);
  }
  if (input.is_floating_point())
    return call(kResample, {autocast_dtype() && mode != "area" ? to_opmath(input) : input}, attrs);
  // Integer images are rounded. uint8 results are also clamped, because cubic interpolation
  // overshoots.
  const Tensor rounded =
      call(kResample, {input.to(input.dtype() == kUInt8 ? kFloat32 : kFloat64)}, attrs).round();
  return (input.dtype() == kUInt8 ? rounded.clamp(0, 255) : rounded).to(input.dtype());
}

}  // namespace rote
