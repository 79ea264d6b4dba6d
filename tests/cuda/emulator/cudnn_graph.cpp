// Interprets a cuDNN graph, one operation at a time, as NVIDIA's documentation defines each.
#include "cudnn_graph.h"

#include <array>
#include <cmath>
#include <functional>
#include <random>

#include "device_elements.h"

namespace cuda_emulator {
namespace {

using Index = std::int64_t;
using Position = std::array<Index, 4>;

template <class Visit>
void for_each(const Position& sizes, const Visit& visit) {
  for (Index i = 0; i < sizes[0] * sizes[1] * sizes[2] * sizes[3]; ++i)
    visit(Position{i / sizes[3] / sizes[2] / sizes[1], i / sizes[3] / sizes[2] % sizes[1],
                   i / sizes[3] % sizes[2], i % sizes[3]});
}

// A copy of a tensor's memory. An axis of size 1 broadcasts.
struct Values {
  Position sizes;
  Position strides;
  std::shared_ptr<std::vector<double>> memory;

  Index offset(const Position& at) const {
    Index sum = 0;
    for (int axis = 0; axis < 4; ++axis) sum += sizes[axis] == 1 ? 0 : at[axis] * strides[axis];
    return sum;
  }
  double& operator[](const Position& at) const { return (*memory)[offset(at)]; }
};

class Interpreter {
 public:
  Interpreter(Work& work, const std::map<Index, void*>& addresses, bool rounds_to_tf32)
      : work_(work), addresses_(addresses), rounds_to_tf32_(rounds_to_tf32) {}

  void run(const Descriptor& operation) {
    op_ = &operation;
    switch (operation.type) {
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        convolve(
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
            {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
            2);
        break;
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        convolve(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                 {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
                 0);
        break;
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        convolve(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                 {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
                 1);
        break;
      case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR: sample_bernoulli(); break;
      case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR: run_attention(); break;
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: run_matmul(); break;
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: run_pointwise(); break;
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: reduce(); break;
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: reshape(); break;
      default:
        throw Violation{"the emulator does not implement cuDNN operation " +
                        std::to_string(operation.type)};
    }
  }

  void store_outputs() const {
    for (const Descriptor* tensor : outputs_) {
      const Values& values = tensors_.at(tensor->value(CUDNN_ATTR_TENSOR_UNIQUE_ID));
      const DeviceElements memory = get_memory(*tensor);
      require(std::ranges::count(read_addresses_, memory.data) == 0,
              "a cuDNN output is also an input");
      for_each(values.sizes,
               [&](const Position& at) { memory.write(values.offset(at), values[at]); });
    }
  }

 private:
  using Name = cudnnBackendAttributeName_t;

  static bool is_set(const Descriptor& tensor, Name flag) {
    return tensor.has(flag) && tensor.value<char>(flag) != 0;
  }

  DeviceElements get_memory(const Descriptor& tensor) const {
    const auto found = addresses_.find(tensor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID));
    require(found != addresses_.end(), "a cuDNN tensor has no address");
    require(is_set(tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE) ||
                is_aligned(found->second, tensor.value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
            "a cuDNN tensor is less aligned than its BYTE_ALIGNMENT attribute");
    const auto type = tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    return {work_, found->second,
            type == CUDNN_DATA_HALF       ? CUDA_R_16F
            : type == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF
            : type == CUDNN_DATA_INT32    ? CUDA_R_32I
            : type == CUDNN_DATA_INT64    ? CUDA_R_64I
                                          : CUDA_R_32F};
  }

  // The depth and height of a 5-d tensor are merged into one axis.
  static Values zeros_like(const Descriptor& tensor, bool keeps_strides = false) {
    std::vector<Index> sizes = tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS);
    std::vector<Index> strides = tensor.list(CUDNN_ATTR_TENSOR_STRIDES);
    if (sizes == std::vector<Index>{1}) sizes = strides = {1, 1, 1, 1};
    if (sizes.size() == 5) {
      require(strides[2] == sizes[3] * strides[3],
              "the depth and height axes of a 5-d cuDNN tensor must be packed");
      sizes = {sizes[0], sizes[1], sizes[2] * sizes[3], sizes[4]};
      strides.erase(strides.begin() + 2);
    }
    require(sizes.size() == 4, "a cuDNN tensor does not have four or five axes");
    Values values = {{sizes[0], sizes[1], sizes[2], sizes[3]},
                     {strides[0], strides[1], strides[2], strides[3]},
                     {}};
    const auto& [n, c, h, w] = values.sizes;
    // The frontend gives some virtual tensors strides that overlap, which cuDNN ignores.
    if (!keeps_strides && is_set(tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL) &&
        values.offset({n - 1, c - 1, h - 1, w - 1}) + 1 != n * c * h * w)
      values.strides = {c * h * w, h * w, w, 1};
    values.memory =
        std::make_shared<std::vector<double>>(values.offset({n - 1, c - 1, h - 1, w - 1}) + 1);
    return values;
  }

  Values load_input(Name name) {
    const Descriptor& tensor = op_->get_child(name);
    const auto [found, is_new] =
        tensors_.try_emplace(tensor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID), zeros_like(tensor));
    const Values& values = found->second;
    if (!is_new) return values;
    const DeviceElements memory = get_memory(tensor);
    if (is_set(tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
      require(machine().find_allocation(memory.data) == nullptr,
              "a by-value tensor must have a host pointer");
      values[{}] = *static_cast<float*>(memory.data);
      return values;
    }
    read_addresses_.push_back(memory.data);
    for_each(values.sizes,
             [&](const Position& at) { values[at] = memory.read(values.offset(at)); });
    return values;
  }

  Values create_output(Name name, bool keeps_strides = false) {
    const Descriptor& tensor = op_->get_child(name);
    if (!is_set(tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL)) outputs_.push_back(&tensor);
    return tensors_[tensor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID)] = zeros_like(tensor, keeps_strides);
  }

  // The output is a view of the input's memory. If that is device memory, it may have gaps.
  void reshape() {
    const bool is_in_memory =
        !is_set(op_->get_child(CUDNN_ATTR_OPERATION_RESHAPE_XDESC), CUDNN_ATTR_TENSOR_IS_VIRTUAL);
    *create_output(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, is_in_memory).memory =
        *load_input(CUDNN_ATTR_OPERATION_RESHAPE_XDESC).memory;
  }

  // Returns a mask: bit 0 is set if `images` is packed as NCHW, and bit 1 if as NHWC.
  static int get_formats(const Values& images) {
    const auto [n, c, h, w] = images.sizes;
    return (images.strides == Position{c * h * w, h * w, w, 1} ? 1 : 0) |
           (images.strides == Position{c * h * w, 1, w * c, c} ? 2 : 0);
  }

  // `names` are the input, the weight and the output, and `computed` is the index of the one to
  // compute.
  void convolve(Name settings_name, const std::array<Name, 3>& names, int computed) {
    const Descriptor& settings = op_->get_child(settings_name);
    std::array<Values, 3> arrays;
    for (int k = 0; k < 3; ++k)
      arrays[k] = k == computed ? create_output(names[k]) : load_input(names[k]);
    const auto& [x, w, y] = arrays;
    require((get_formats(x) & get_formats(w) & get_formats(y)) != 0,
            "a convolution's tensors are not packed in one format");
    require(settings.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
                CUDNN_CROSS_CORRELATION,
            "the convolution mode must be CUDNN_CROSS_CORRELATION");
    // get_spatial returns the trailing depth, height and width of a list. A 2-d image has a depth
    // of 1.
    const Index axis_count = settings.value(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
    const auto get_spatial = [&](const Descriptor& owner, Name name, Index leading, Index absent) {
      const std::vector<Index> list = owner.list(name);
      require(std::ssize(list) == leading + axis_count,
              "a convolution's tensors and settings differ in their number of axes");
      return std::array{axis_count == 3 ? list[leading] : absent, list.end()[-2], list.back()};
    };
    const auto stride = get_spatial(settings, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 0, 1);
    const auto padding = get_spatial(settings, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0, 0);
    const auto dilation = get_spatial(settings, CUDNN_ATTR_CONVOLUTION_DILATIONS, 0, 1);
    const auto x_sizes = get_spatial(op_->get_child(names[0]), CUDNN_ATTR_TENSOR_DIMENSIONS, 2, 1);
    const Index w_height =
        get_spatial(op_->get_child(names[1]), CUDNN_ATTR_TENSOR_DIMENSIONS, 2, 1)[1];
    const Index y_height =
        get_spatial(op_->get_child(names[2]), CUDNN_ATTR_TENSOR_DIMENSIONS, 2, 1)[1];
    const Index filters_per_group = w.sizes[0] / (x.sizes[1] / w.sizes[1]);
    const bool rounds = rounds_to_tf32_ && op_->get_child(names[0]).value<cudnnDataType_t>(
                                               CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_FLOAT;
    for_each(y.sizes, [&](const Position& o) {
      for_each({1, w.sizes[1], w.sizes[2], w.sizes[3]}, [&](const Position& tap) {
        const std::array outputs = {o[2] / y_height, o[2] % y_height, o[3]};
        const std::array taps = {tap[2] / w_height, tap[2] % w_height, tap[3]};
        std::array<Index, 3> inputs{};
        for (int axis = 0; axis < 3; ++axis) {
          inputs[axis] = outputs[axis] * stride[axis] - padding[axis] + taps[axis] * dilation[axis];
          if (inputs[axis] < 0 || inputs[axis] >= x_sizes[axis]) return;
        }
        const Index row = inputs[0] * x_sizes[1] + inputs[1], col = inputs[2];
        const std::array terms = {
            &x[{o[0], o[1] / filters_per_group * w.sizes[1] + tap[1], row, col}],
            &w[{o[1], tap[1], tap[2], tap[3]}], &y[o]};
        const double a = *terms[(computed + 1) % 3], b = *terms[(computed + 2) % 3];
        *terms[computed] += rounds ? as_tf32(a) * as_tf32(b) : a * b;
      });
    });
  }

  // As in cuDNN, the random values depend on the seed and on the sizes.
  void sample_bernoulli() {
    const Values y = create_output(CUDNN_ATTR_OPERATION_RNG_YDESC);
    std::mt19937_64 engine(
        static_cast<std::uint64_t>(load_input(CUDNN_ATTR_OPERATION_RNG_SEED)[{}]));
    std::bernoulli_distribution is_one(
        op_->get_child(CUDNN_ATTR_OPERATION_RNG_DESC)
            .value<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY));
    for_each(y.sizes, [&](const Position& at) { y[at] = is_one(engine) ? 1 : 0; });
  }

  // Maps position `at` of `full` to its position in `grouped`, in which several heads share one.
  static Position get_grouped(Position at, const Values& full, const Values& grouped) {
    at[1] = at[1] * grouped.sizes[1] / full.sizes[1];
    return at;
  }

  void run_attention() {
    const Values q = load_input(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC),
                 k = load_input(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC),
                 v = load_input(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC);
    const Values o = create_output(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC),
                 stats = create_output(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC);
    const double scale = load_input(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC)[{}];
    require(scale > 0 && k.sizes[2] > 1 && std::max(q.sizes[0], q.sizes[1]) <= 65535,
            "attention is outside the limits that cuDNN does not check");
    for_each(stats.sizes, [&](const Position& at) {
      const auto [b, h, i, unused] = at;
      const Index key_head = get_grouped(at, q, k)[1];
      const Index key_count =
          op_->has(CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC)
              ? static_cast<Index>(load_input(CUDNN_ATTR_OPERATION_SDPA_FWD_SEQ_LEN_KVDESC)[at])
              : k.sizes[2];
      double sum = 0;
      for (Index j = 0; j < key_count; ++j) {
        double score = 0;
        for (Index d = 0; d < q.sizes[3]; ++d) score += q[{b, h, i, d}] * k[{b, key_head, j, d}];
        sum += std::exp(scale * score);
        for (Index d = 0; d < v.sizes[3]; ++d)
          o[{b, h, i, d}] += std::exp(scale * score) * v[{b, key_head, j, d}];
      }
      for (Index d = 0; d < v.sizes[3]; ++d) o[{b, h, i, d}] /= sum;
      stats[at] = std::log(sum);
    });
  }

  void run_matmul() {
    const Values a = load_input(CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                 b = load_input(CUDNN_ATTR_OPERATION_MATMUL_BDESC),
                 c = create_output(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    for_each(c.sizes, [&](const Position& at) {
      const Index head = get_grouped(at, c, b)[1];
      for (Index k = 0; k < a.sizes[3]; ++k)
        c[at] += a[{at[0], at[1], at[2], k}] * b[{at[0], head, k, at[3]}];
    });
  }

  void run_pointwise() {
    const Descriptor& settings = op_->get_child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = settings.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    const Values x = load_input(CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
                 y = create_output(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    const Values b = op_->has(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)
                         ? load_input(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)
                         : x;
    const Values t = op_->has(CUDNN_ATTR_OPERATION_POINTWISE_TDESC)
                         ? load_input(CUDNN_ATTR_OPERATION_POINTWISE_TDESC)
                         : x;
    const Index axis =
        mode == CUDNN_POINTWISE_GEN_INDEX ? settings.value(CUDNN_ATTR_POINTWISE_AXIS) : 0;
    const auto value = [&](const Position& at) -> double {
      switch (mode) {
        case CUDNN_POINTWISE_IDENTITY: return x[at];
        case CUDNN_POINTWISE_ADD: return x[at] + b[at];
        case CUDNN_POINTWISE_SUB: return x[at] - b[at];
        case CUDNN_POINTWISE_MUL: return x[at] * b[at];
        case CUDNN_POINTWISE_DIV: return x[at] / b[at];
        case CUDNN_POINTWISE_EXP: return std::exp(x[at]);
        case CUDNN_POINTWISE_LOG: return std::log(x[at]);
        case CUDNN_POINTWISE_GEN_INDEX: return static_cast<double>(at[axis]);
        case CUDNN_POINTWISE_CMP_GE: return x[at] >= b[at] ? 1 : 0;
        case CUDNN_POINTWISE_CMP_LT: return x[at] < b[at] ? 1 : 0;
        case CUDNN_POINTWISE_LOGICAL_AND: return x[at] != 0 && b[at] != 0 ? 1 : 0;
        case CUDNN_POINTWISE_BINARY_SELECT: return t[at] != 0 ? x[at] : b[at];
        default:
          throw Violation{"the emulator does not implement pointwise mode " + std::to_string(mode)};
      }
    };
    for_each(y.sizes, [&](const Position& at) { y[at] = value(at); });
  }

  void reduce() {
    const auto mode = op_->get_child(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                          .value<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    require(mode == CUDNN_REDUCE_TENSOR_ADD || mode == CUDNN_REDUCE_TENSOR_MAX,
            "the emulator does not implement reductions other than ADD and MAX");
    const Values x = load_input(CUDNN_ATTR_OPERATION_REDUCTION_XDESC),
                 y = create_output(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    if (mode == CUDNN_REDUCE_TENSOR_MAX) std::ranges::fill(*y.memory, -HUGE_VAL);
    for_each(x.sizes, [&](const Position& at) {
      double& total = y[get_grouped(at, x, y)];
      total = mode == CUDNN_REDUCE_TENSOR_MAX ? std::max(total, x[at]) : total + x[at];
    });
  }

  Work& work_;
  const std::map<Index, void*>& addresses_;
  bool rounds_to_tf32_;
  const Descriptor* op_ = nullptr;
  std::map<Index, Values> tensors_;
  std::vector<const Descriptor*> outputs_;
  std::vector<const void*> read_addresses_;
};

}  // namespace

void run_graph(Work& work, const Descriptor& graph, const std::map<std::int64_t, void*>& addresses,
               bool rounds_to_tf32) {
  Interpreter interpreter(work, addresses, rounds_to_tf32);
  for (const Descriptor& operation : graph.children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS))
    interpreter.run(operation);
  interpreter.store_outputs();
}

}  // namespace cuda_emulator
