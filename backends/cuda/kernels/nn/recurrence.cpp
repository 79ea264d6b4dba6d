// A recurrent layer takes one launch for each time step, or two if its recurrent product is large
// enough to go to matmul.
#include "ops/nn/recurrence.h"

#include "backends/cuda/codegen/device_kernel.h"
#include "backends/cuda/device/nn/recurrence_arguments.h"
#include "rote/amp.h"
#include "rote/creation.h"
#include "rote/cuda.h"
#include "rote/extend/call.h"

namespace rote::cuda {
namespace {

enum class Direction : std::uint8_t { Forward, Backward };
enum class Method : std::uint8_t { Fused, Matmul };

// How FusedTimeStep covers a layer.
struct FusedTiling {
  FusedTiling(const RecurrenceShape& shape, CellKind kind, Dtype dtype) {
    const auto full_vector = static_cast<Index>(KernelSetup::kFullAlignment / element_size(dtype));
    vector_width = shape.width % full_vector == 0 ? full_vector : 1;
    // The accumulators leave registers for this many terms of each line.
    const Index max_terms = dtype == kFloat64 ? 2 : vector_width == 1 ? 4 : 8;
    const Index slices = gpu::get_slice_count(get_gate_count(kind));
    const Index line_loads = ceil_div(shape.width, slices * gpu::kWarp * vector_width);
    loads = std::min(max_terms / vector_width, line_loads);
    iterations = ceil_div(line_loads, loads);
    blocks =
        ceil_div(shape.batch, gpu::kStateTileRows) * ceil_div(shape.width, gpu::kStateTileUnits);
  }

  Index vector_width;
  Index loads;
  Index iterations;
  Index blocks;
};

// Compares rough estimates, in microseconds, of one time step on a large GPU. They depend on the
// sizes alone, so results are reproducible. The fused kernel is never chosen where its 32-bit
// indices would overflow.
bool is_faster_fused(const RecurrenceShape& shape, CellKind kind, Dtype dtype) {
  constexpr Index kMultiprocessors = 132;  // Each runs one block at a time.
  constexpr double kIterationTime = 1.2;   // The reduction and the cell count as one more.
  constexpr double kMatmulOverhead = 10;   // With the second launch.
  const bool has_tensor_cores = dtype == kFloat32 ? allowed_tf32().matmul : dtype != kFloat64;
  const double terms_per_microsecond = has_tensor_cores ? 1e8 : 2e7;
  const FusedTiling tiling(shape, kind, dtype);
  const auto iterations =
      static_cast<double>(ceil_div(tiling.blocks, kMultiprocessors) * (tiling.iterations + 1));
  const double terms = static_cast<double>(shape.batch) *
                       static_cast<double>(get_gate_count(kind) * shape.width * shape.width);
  return iterations * kIterationTime <= kMatmulOverhead + terms / terms_per_microsecond;
}

// The kernel of one time step, by either method.
template <class Args>
class TimeStepKernel {
 public:
  TimeStepKernel(KernelSetup& setup, const RecurrenceShape& shape, Direction direction,
                 Method method)
      : shape_{shape.batch, shape.width},
        blocks_(method == Method::Fused ? get_tiling(setup, shape).blocks
                                        : get_block_count(shape.batch * shape.width)),
        kernel_(setup.device(), {{"nn/recurrence.h"}, get_type(setup, shape, direction, method)}) {
    if (method == Method::Fused && get_tiling(setup, shape).vector_width > 1)
      setup.require_alignment();
  }

  void operator()(const Args& args) const { kernel_(blocks_, shape_, args); }

 private:
  static FusedTiling get_tiling(const KernelSetup& setup, const RecurrenceShape& shape) {
    return {shape, setup.attrs<RecurrenceAttrs>().kind, setup.input(0).dtype()};
  }

  static std::string get_type(const KernelSetup& setup, const RecurrenceShape& shape,
                              Direction direction, Method method) {
    constexpr std::string_view kKindNames[] = {"Tanh", "Relu", "GRU", "LSTM"};
    const CellKind kind = setup.attrs<RecurrenceAttrs>().kind;
    const std::string unit = formatted(
        "{}Unit<CellKind::{}, {}, {}>", direction == Direction::Forward ? "Forward" : "Backward",
        kKindNames[static_cast<std::size_t>(kind)], type_name(setup.input(0).dtype()),
        index_type(shape.batch * shape.width * get_activation_count(kind)));
    if (method == Method::Matmul) return formatted("CellTimeStep<{}>", unit);
    const FusedTiling tiling = get_tiling(setup, shape);
    return formatted("FusedTimeStep<{}, {}, {}>", unit, tiling.vector_width, tiling.loads);
  }

  gpu::TimeStepShape shape_;
  Index blocks_;
  DeviceKernel<gpu::TimeStepShape, Args> kernel_;
};

// Returns the address of `result`, which the first call allocates.
const void* multiply_into(Tensor& result, const Tensor& left, const Tensor& right) {
  static const Op& matmul = find_op("matmul");
  const AutocastGuard keeps_dtype(std::nullopt);
  call_into(matmul, {left, right}, Output(result));
  return result.transient_data_ptr();
}

// The bytes of a [batch, width] array in the compute type, rounded up to keep the next one aligned.
Index get_state_bytes(const RecurrenceShape& shape, Dtype dtype) {
  constexpr Index kAlignment = 256;
  const auto bytes =
      shape.batch * shape.width * static_cast<Index>(element_size(get_opmath_dtype(dtype)));
  return ceil_div(bytes, kAlignment) * kAlignment;
}

// The slice at `time` along the first axis, or null if the operand is absent or skipped.
void* get_slice(const Tensor& sequence, Index time) {
  if (!sequence.defined()) return nullptr;
  return sequence.impl()->get_data() +
         time * sequence.size(1) * sequence.size(2) * sequence.element_size();
}

class ForwardLauncher : RecurrenceOperands {
 public:
  static RecurrenceShape get_shape(const KernelSetup& setup) {
    return {setup.input(Projection), setup.input(Weight), setup.attrs<RecurrenceAttrs>()};
  }

  ForwardLauncher(KernelSetup& setup, Method method)
      : method_(method),
        shape_(get_shape(setup)),
        state_bytes_(get_state_bytes(shape_, setup.input(Weight).dtype())),
        kernel_(setup, shape_, Direction::Forward, method) {
    setup.reserve_workspace((method == Method::Fused ? 3 : 1) * state_bytes_);
  }

  void operator()(const KernelArgs& args) const {
    // Blocks of the fused kernel read all of the previous state, so it alternates between buffers.
    auto* const cell = args.workspace<std::byte>();
    void* states[2] = {};
    Tensor state, transposed_weight, product;
    if (method_ == Method::Fused) {
      states[0] = cell + state_bytes_;
      states[1] = cell + 2 * state_bytes_;
    } else {
      state = empty({shape_.batch, shape_.width}, args.input(Weight).options());
      states[0] = states[1] = state.transient_data_ptr();
      transposed_weight = args.input(Weight).t();
    }
    const void* hidden = args.in<void>(Hidden);
    for (Index step = 0; step < shape_.steps; ++step) {
      const Index time = shape_.get_time(step);
      const bool is_last = step + 1 == shape_.steps;
      const auto get_output = [&](Result o) {
        return args.request(o) != WriteRequest::Skip ? get_slice(args.output(o), time) : nullptr;
      };
      gpu::RecurrentProduct recurrent = {hidden, args.in<void>(Weight), nullptr};
      if (method_ == Method::Matmul && hidden != nullptr)
        recurrent.result =
            multiply_into(product, step == 0 ? args.input(Hidden) : state, transposed_weight);
      kernel_({.product = recurrent,
               .projection = get_slice(args.input(Projection), time),
               .next_hidden = is_last ? args.out<void>(LastHidden) : states[step % 2],
               .cell = cell,
               .time = time,
               .is_first = step == 0,
               .bias = args.in<void>(Bias),
               .lengths = args.in<long>(Lengths),
               .initial_cell = step == 0 ? args.in<void>(Cell) : nullptr,
               .last_cell = is_last ? args.out<void>(LastCell) : nullptr,
               .output = get_output(Output),
               .history = get_output(History),
               .activations = get_output(Activations)});
      hidden = states[step % 2];
    }
  }

 private:
  Method method_;
  RecurrenceShape shape_;
  Index state_bytes_;
  TimeStepKernel<gpu::ForwardStepArgs> kernel_;
};

class BackwardLauncher : RecurrenceBackwardOperands {
 public:
  static RecurrenceShape get_shape(const KernelSetup& setup) {
    return {setup.input(Activations), setup.input(Weight), setup.attrs<RecurrenceAttrs>()};
  }

  BackwardLauncher(KernelSetup& setup, Method method)
      : method_(method),
        shape_(get_shape(setup)),
        state_bytes_(get_state_bytes(shape_, setup.input(Weight).dtype())),
        gates_output_(get_recurrent_output(setup.attrs<RecurrenceAttrs>().kind)),
        writes_initial_(setup.request(GradHidden) != WriteRequest::Skip ||
                        setup.request(GradCell) != WriteRequest::Skip),
        kernel_(setup, shape_, Direction::Backward, method) {
    require_gate_gradients(setup);
    const TensorSpec& weight = setup.input(Weight);
    if (method == Method::Fused && (shape_.steps > 1 || writes_initial_))
      setup.read_as(Weight, with_axis_fastest(weight, 0, weight.dtype()));
    setup.reserve_workspace(2 * state_bytes_);
  }

  void operator()(const KernelArgs& args) const {
    const Tensor& gates = args.output(gates_output_);
    Tensor product;
    // The product with the gate gradients of iteration `step`.
    const auto prepare_product = [&](Index step) -> gpu::RecurrentProduct {
      if (step == shape_.steps) return {};
      const Index time = shape_.get_time(step);
      return {get_slice(gates, time), args.in<void>(Weight),
              method_ == Method::Matmul ? multiply_into(product, gates[time], args.input(Weight))
                                        : nullptr};
    };
    gpu::BackwardStepArgs shared = {};
    shared.grad_hidden = args.workspace<std::byte>();
    shared.grad_cell = args.workspace<std::byte>() + state_bytes_;
    for (Index step = shape_.steps - 1; step >= 0; --step) {
      gpu::BackwardStepArgs launch = shared;
      launch.product = prepare_product(step + 1);
      launch.time = shape_.get_time(step);
      launch.activations = get_slice(args.input(Activations), launch.time);
      launch.grad_projection = get_slice(args.output(GradProjection), launch.time);
      launch.grad_recurrent = get_slice(gates, launch.time);
      launch.lengths = args.in<long>(Lengths);
      if (args.in<void>(GradOutput) != nullptr)
        launch.grad_output = get_slice(args.input(GradOutput), launch.time);
      if (step + 1 == shape_.steps) {
        launch.grad_last_hidden = args.in<void>(GradLastHidden);
        launch.grad_last_cell = args.in<void>(GradLastCell);
      }
      kernel_(launch);
    }
    if (!writes_initial_) return;
    shared.product = prepare_product(0);
    shared.grad_initial_hidden = args.out<void>(GradHidden);
    shared.grad_initial_cell = args.out<void>(GradCell);
    kernel_(shared);
  }

 private:
  Method method_;
  RecurrenceShape shape_;
  Index state_bytes_;
  Result gates_output_;
  bool writes_initial_;
  TimeStepKernel<gpu::BackwardStepArgs> kernel_;
};

template <class Launcher>
void attach_launcher(std::string_view op) {
  attach(op,
         {.name = "matmul and cell",
          .dtypes = kFloatingDtypes,
          .prepare = [](KernelSetup& setup) -> Launch { return Launcher(setup, Method::Matmul); },
          .handles_skip = true,
          .priority = kGeneralPriority});
  attach(op, {.name = "fused",
              .dtypes = kFloatingDtypes,
              .prepare = [](KernelSetup& setup) -> Launch {
                if (!is_faster_fused(Launcher::get_shape(setup),
                                     setup.attrs<RecurrenceAttrs>().kind, setup.input(0).dtype()))
                  return {};
                return Launcher(setup, Method::Fused);
              },
              .handles_skip = true,
              .priority = kSpecialPriority});
}

[[maybe_unused]] const bool kAttached = [] {
  attach_launcher<ForwardLauncher>("recurrence");
  attach_launcher<BackwardLauncher>("recurrence_backward");
  return true;
}();

}  // namespace
}  // namespace rote::cuda
