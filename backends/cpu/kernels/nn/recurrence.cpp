// Each time step is one parallel loop over tiles of the state. A tile computes its part of the
// recurrent GEMM and applies the cell to it while it is in the cache.
#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/nn/recurrence.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/linalg/gemm.h"
#include "backends/cpu/simd/maths-inl.h"
#include "ops/nn/recurrence.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

#include "ops/elementwise/formulas.h"

namespace {

#include "ops/nn/cells.h"

// A range of batch rows and of hidden units.
struct StateTile {
  Index row;
  Index row_count;
  Index unit;
  Index unit_count;
};

// The GEMM of a [batch, depth] matrix and a [depth, groups * width] weight. The tiling depends only
// on the sizes, so results are bitwise identical for any thread count.
template <class T>
class TiledGemm {
 public:
  TiledGemm(const RecurrenceShape& shape, Index depth, Index group_count)
      : batch_(shape.batch),
        width_(shape.width),
        depth_(depth),
        group_count_(group_count),
        tile_units_(std::min(width_, kMaxTileUnits)),
        panel_count_(ceil_div(width_, tile_units_)),
        packs_weight_(batch_ >= kMinPackedBatch && shape.steps * batch_ > kMaxUnpackedRows),
        tile_rows_(packs_weight_ ? kMinTileRows * std::clamp<Index>(
                                                      kMinRowTerms / (width_ * tile_units_), 1, 16)
                                 : batch_) {}

  /// The size of the packed weight, in elements.
  Index get_packed_size() const {
    return packs_weight_ ? group_count_ * panel_count_ * depth_ * tile_units_ : 0;
  }

  /// Copies each tile's columns of `weight` to a contiguous panel, which gemm reads in place.
  void pack_weight(Matrix<const T> weight, T* packed) const {
    static constinit Cost cost("recurrence packing", dtype_of<T>());
    if (!packs_weight_) return;
    const Convert copy = get_converter(dtype_of<T>(), dtype_of<T>());
    parallel_for(cost, group_count_ * panel_count_, depth_ * tile_units_,
                 [&](Index begin, Index end) {
                   for (Index panel = begin; panel < end; ++panel) {
                     const Index unit = panel % panel_count_ * tile_units_;
                     const T* source = &weight(0, panel / panel_count_ * width_ + unit);
                     copy({packed + panel * depth_ * tile_units_, tile_units_, 1},
                          {const_cast<T*>(source), weight.row_stride, weight.col_stride}, depth_,
                          std::min(tile_units_, width_ - unit));
                   }
                 });
  }

  /// Sets the tile's columns of `result`, in every group, to `addend + left * weight`. A null
  /// `left` counts as zeros.
  void multiply_tile(const StateTile& tile, const T* left, Matrix<const T> weight, const T* packed,
                     Matrix<const T> addend, T* result) const {
    const Matrix<T> target = {result, group_count_ * width_, 1};
    for (Index group = 0; group < group_count_; ++group) {
      const Index col = group * width_ + tile.unit;
      const Index panel = group * panel_count_ + tile.unit / tile_units_;
      gemm(Gemm<T>{tile.row_count,
                   tile.unit_count,
                   left != nullptr ? depth_ : 0,
                   {left != nullptr ? left + tile.row * depth_ : result, depth_, 1},
                   packs_weight_
                       ? Matrix<const T>{packed + panel * depth_ * tile_units_, tile_units_, 1}
                       : weight.from(0, col),
                   target.from(tile.row, col),
                   addend.data != nullptr ? addend.from(tile.row, col) : addend});
    }
  }

  /// Tiles that share a panel are adjacent, so that each thread keeps its panels in its own cache.
  template <class Body>
  void for_each_tile(Cost& cost, const Body& body) const {
    const Index row_tiles = ceil_div(batch_, tile_rows_);
    const Index work = gemm_units(std::min(tile_rows_, batch_), group_count_ * tile_units_, depth_);
    parallel_for(cost, panel_count_ * row_tiles, work, [&](Index begin, Index end) {
      for (Index index = begin; index < end; ++index) {
        const Index row = index % row_tiles * tile_rows_;
        const Index unit = index / row_tiles * tile_units_;
        body(StateTile{row, std::min(tile_rows_, batch_ - row), unit,
                       std::min(tile_units_, width_ - unit)});
      }
    });
  }

 private:
  static constexpr Index kMaxTileUnits = 4 * kLanes<T>;
  static constexpr Index kMinTileRows = 12;
  // Narrower layers get taller tiles, to amortize the call of gemm.
  static constexpr Index kMinRowTerms = 8192;
  // Below these, gemm's dot products on the unpacked weight are faster.
  static constexpr Index kMinPackedBatch = 4;
  static constexpr Index kMaxUnpackedRows = 32;

  Index batch_;
  Index width_;
  Index depth_;
  Index group_count_;
  Index tile_units_;
  Index panel_count_;
  bool packs_weight_;
  Index tile_rows_;
};

// A null `source` counts as zeros, and a null `target` is skipped.
template <class T>
void copy_optional(const T* source, Index count, T* target) {
  if (target == nullptr) return;
  if (source != nullptr) std::copy_n(source, count, target);
  else std::fill_n(target, count, T());
}

// Zeroes the tile's part of `row` in a [batch, count * width] array, unless that is null.
template <class T>
void clear_row(T* array, Index count, Index width, Index row, const StateTile& tile) {
  for (Index i = 0; array != nullptr && i < count; ++i)
    clear(array + (row * count + i) * width + tile.unit, tile.unit_count);
}

// The arrays of one time step. Each has a row for each sequence.
template <class T>
struct ForwardStep {
  Index width;
  Index time;
  const std::int64_t* lengths;
  const T* projection;
  const T* recurrent;
  const T* hidden;
  T* next_hidden;
  T* cell;
  T* output;
  T* history;
  T* activations;
};

template <CellKind Kind, class T>
HWY_FLATTEN void advance_tile(const ForwardStep<T>& arrays, const StateTile& tile) {
  constexpr int kGates = get_gate_count(Kind);
  constexpr int kActivations = get_activation_count(Kind);
  const ForwardStep<T> step = arrays;
  const Index width = step.width;
  for (Index row = tile.row; row < tile.row + tile.row_count; ++row) {
    const Index offset = row * width + tile.unit;
    if (step.lengths != nullptr && step.time >= step.lengths[row]) {
      std::copy_n(step.hidden + offset, tile.unit_count, step.next_hidden + offset);
      clear_row(step.output, 1, width, row, tile);
      if (step.history != nullptr)
        std::copy_n(step.hidden + offset, tile.unit_count, step.history + offset);
      clear_row(step.activations, kActivations, width, row, tile);
      continue;
    }
    for_each_pack<T>(tile.unit_count, [&](auto at) ROTE_INLINE_LAMBDA {
      Pack<T> projection[kGates];
      Pack<T> recurrent[kGates];
#pragma GCC unroll 4
      for (int gate = 0; gate < kGates; ++gate) {
        projection[gate] = at.load(step.projection + (row * kGates + gate) * width + tile.unit);
        recurrent[gate] = at.load(step.recurrent + (row * kGates + gate) * width + tile.unit);
      }
      CellState<Pack<T>> state = {at.load(step.hidden + offset), {}};
      if constexpr (Kind == CellKind::LSTM) state.cell = at.load(step.cell + offset);
      const auto next = advance_state<Kind>(projection, recurrent, state);
      at.store(step.next_hidden + offset, next.state.hidden);
      if constexpr (Kind == CellKind::LSTM) at.store(step.cell + offset, next.state.cell);
      if (step.output != nullptr) at.store(step.output + offset, next.state.hidden);
      if (step.history != nullptr) at.store(step.history + offset, state.hidden);
      if (step.activations == nullptr) return;
#pragma GCC unroll 5
      for (int i = 0; i < kActivations; ++i)
        at.store(step.activations + (row * kActivations + i) * width + tile.unit,
                 next.activations[i]);
    });
  }
}

template <class T>
class ForwardLauncher : RecurrenceOperands {
 public:
  explicit ForwardLauncher(KernelSetup& setup)
      : kind_(setup.attrs<RecurrenceAttrs>().kind),
        shape_(setup.input(Projection), setup.input(Weight), setup.attrs<RecurrenceAttrs>()),
        gemm_(shape_, shape_.width, get_gate_count(kind_)),
        advance_tile_(visit_cell_kind(kind_, [](auto kind) { return &advance_tile<kind(), T>; })) {
    const Index state_size = shape_.batch * shape_.width;
    setup.reserve_workspace((gemm_.get_packed_size() + (get_gate_count(kind_) + 3) * state_size) *
                            sizeof(T));
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("recurrence", dtype_of<T>());
    const Index state_size = shape_.batch * shape_.width;
    const Matrix<const T> weight = {args.in<T>(Weight), 1, shape_.width};
    T* const packed = args.workspace<T>();
    T* const recurrent = packed + gemm_.get_packed_size();
    T* hidden = recurrent + get_gate_count(kind_) * state_size;
    T* next_hidden = hidden + state_size;
    T* const cell = kind_ == CellKind::LSTM ? next_hidden + state_size : nullptr;
    gemm_.pack_weight(weight, packed);
    copy_optional(args.in<T>(Hidden), state_size, hidden);
    copy_optional(args.in<T>(Cell), state_size, cell);
    for (Index step = 0; step < shape_.steps; ++step) {
      const Index time = shape_.get_time(step);
      const ForwardStep<T> arrays = {
          .width = shape_.width,
          .time = time,
          .lengths = args.in<std::int64_t>(Lengths),
          .projection = shape_.get_slice(args.in<T>(Projection), time, get_gate_count(kind_)),
          .recurrent = recurrent,
          .hidden = hidden,
          .next_hidden = next_hidden,
          .cell = cell,
          .output = shape_.get_slice(args.out<T>(Output), time),
          .history = shape_.get_slice(args.out<T>(History), time),
          .activations =
              shape_.get_slice(args.out<T>(Activations), time, get_activation_count(kind_))};
      const T* left = step > 0 ? hidden : args.in<T>(Hidden);
      gemm_.for_each_tile(cost, [&](const StateTile& tile) {
        gemm_.multiply_tile(tile, left, weight, packed, {args.in<T>(Bias), 0, 1}, recurrent);
        advance_tile_(arrays, tile);
      });
      std::swap(hidden, next_hidden);
    }
    copy_optional<T>(hidden, state_size, args.out<T>(LastHidden));
    if (cell != nullptr) copy_optional<T>(cell, state_size, args.out<T>(LastCell));
  }

 private:
  CellKind kind_;
  RecurrenceShape shape_;
  TiledGemm<T> gemm_;
  void (*advance_tile_)(const ForwardStep<T>&, const StateTile&);
};

template <class T>
struct BackwardStep {
  Index width;
  Index time;
  const std::int64_t* lengths;
  const T* activations;
  const T* grad_output;
  T* grad_hidden;
  T* grad_cell;
  T* grad_projection;
  T* grad_recurrent;  // Null unless has_recurrent_gradient.
};

template <CellKind Kind, class T>
HWY_FLATTEN void backpropagate_tile(const BackwardStep<T>& arrays, const StateTile& tile) {
  constexpr int kGates = get_gate_count(Kind);
  constexpr int kActivations = get_activation_count(Kind);
  const BackwardStep<T> step = arrays;
  const Index width = step.width;
  for (Index row = tile.row; row < tile.row + tile.row_count; ++row) {
    if (step.lengths != nullptr && step.time >= step.lengths[row]) {
      clear_row(step.grad_projection, kGates, width, row, tile);
      clear_row(step.grad_recurrent, kGates, width, row, tile);
      continue;
    }
    const Index offset = row * width + tile.unit;
    for_each_pack<T>(tile.unit_count, [&](auto at) ROTE_INLINE_LAMBDA {
      Pack<T> activations[kActivations];
#pragma GCC unroll 5
      for (int i = 0; i < kActivations; ++i)
        activations[i] = at.load(step.activations + (row * kActivations + i) * width + tile.unit);
      CellState<Pack<T>> grad = {at.load(step.grad_hidden + offset), {}};
      if (step.grad_output != nullptr)
        grad.hidden = grad.hidden + at.load(step.grad_output + offset);
      if constexpr (Kind == CellKind::LSTM) grad.cell = at.load(step.grad_cell + offset);
      Pack<T> grad_projection[kGates];
      Pack<T> grad_recurrent[kGates];
      backpropagate_state<Kind>(activations, grad, grad_projection, grad_recurrent);
      at.store(step.grad_hidden + offset, grad.hidden);
      if constexpr (Kind == CellKind::LSTM) at.store(step.grad_cell + offset, grad.cell);
#pragma GCC unroll 4
      for (int gate = 0; gate < kGates; ++gate) {
        const Index gate_offset = (row * kGates + gate) * width + tile.unit;
        at.store(step.grad_projection + gate_offset, grad_projection[gate]);
        if constexpr (has_recurrent_gradient(Kind))
          at.store(step.grad_recurrent + gate_offset, grad_recurrent[gate]);
      }
    });
  }
}

template <class T>
class BackwardLauncher : RecurrenceBackwardOperands {
 public:
  explicit BackwardLauncher(KernelSetup& setup)
      : kind_(setup.attrs<RecurrenceAttrs>().kind),
        shape_(setup.input(Activations), setup.input(Weight), setup.attrs<RecurrenceAttrs>()),
        gemm_(shape_, get_gate_count(kind_) * shape_.width, 1),
        backpropagate_tile_(
            visit_cell_kind(kind_, [](auto kind) { return &backpropagate_tile<kind(), T>; })) {
    require_gate_gradients(setup);
    setup.reserve_workspace((gemm_.get_packed_size() + 2 * shape_.batch * shape_.width) *
                            sizeof(T));
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("recurrence_backward", dtype_of<T>());
    const Index state_size = shape_.batch * shape_.width;
    const int gate_count = get_gate_count(kind_);
    const Matrix<const T> weight = {args.in<T>(Weight), shape_.width, 1};
    T* const packed = args.workspace<T>();
    T* const grad_hidden = packed + gemm_.get_packed_size();
    T* const grad_cell = kind_ == CellKind::LSTM ? grad_hidden + state_size : nullptr;
    gemm_.pack_weight(weight, packed);
    copy_optional(args.in<T>(GradLastHidden), state_size, grad_hidden);
    copy_optional(args.in<T>(GradLastCell), state_size, grad_cell);

    const T* next_gates = nullptr;  // The gradient of the next step's recurrent GEMM.
    const auto accumulate_gemm = [&](const StateTile& tile) {
      if (next_gates != nullptr)
        gemm_.multiply_tile(tile, next_gates, weight, packed, {grad_hidden, shape_.width, 1},
                            grad_hidden);
    };
    for (Index step = shape_.steps - 1; step >= 0; --step) {
      const Index time = shape_.get_time(step);
      T* const gates = shape_.get_slice(args.out<T>(get_recurrent_output(kind_)), time, gate_count);
      const BackwardStep<T> arrays = {
          .width = shape_.width,
          .time = time,
          .lengths = args.in<std::int64_t>(Lengths),
          .activations =
              shape_.get_slice(args.in<T>(Activations), time, get_activation_count(kind_)),
          .grad_output = shape_.get_slice(args.in<T>(GradOutput), time),
          .grad_hidden = grad_hidden,
          .grad_cell = grad_cell,
          .grad_projection = shape_.get_slice(args.out<T>(GradProjection), time, gate_count),
          .grad_recurrent = has_recurrent_gradient(kind_) ? gates : nullptr};
      gemm_.for_each_tile(cost, [&](const StateTile& tile) {
        accumulate_gemm(tile);
        backpropagate_tile_(arrays, tile);
      });
      next_gates = gates;
    }
    if (args.request(GradHidden) != WriteRequest::Skip) gemm_.for_each_tile(cost, accumulate_gemm);
    copy_optional<T>(grad_hidden, state_size, args.out<T>(GradHidden));
    if (grad_cell != nullptr) copy_optional<T>(grad_cell, state_size, args.out<T>(GradCell));
  }

 private:
  CellKind kind_;
  RecurrenceShape shape_;
  TiledGemm<T> gemm_;
  void (*backpropagate_tile_)(const BackwardStep<T>&, const StateTile&);
};

void attach_kernels() {
  attach_floating<ForwardLauncher>("recurrence", "tiles", {.skip = true});
  attach_floating<BackwardLauncher>("recurrence_backward", "tiles", {.skip = true});
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif
