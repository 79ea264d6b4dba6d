// One time step of a recurrent layer, forward or backward.
//
// A Unit is one hidden unit of one sequence. `load` only issues loads, so that they overlap the
// recurrent product. `finish` takes the unit's kProducts values of that product, and stores.
#pragma once

#include "backends/cuda/device/nn/recurrence_arguments.h"
#include "backends/cuda/device/operands.h"

namespace rote::gpu {

#include "ops/nn/cells.h"

/// Zero if `array` is null.
template <class T, class Index>
T load_optional(const void* array, Index index) {
  return array != nullptr ? static_cast<const T*>(array)[index] : T();
}

template <class T, class Index, class C>
void store_optional(void* array, Index index, Value<C> value) {
  if (array != nullptr) static_cast<T*>(array)[index] = cast<T>(value.raw);
}

template <CellKind Kind, class T, class Index>
class ForwardUnit {
 public:
  using Args = ForwardStepArgs;
  using Element = T;
  using Offset = Index;
  using C = Opmath<T>;
  static constexpr bool kIsBackward = false;
  static constexpr int kGates = get_gate_count(Kind);
  static constexpr int kProducts = kGates;

  void load(const Args& args, Index width, Index row, Index unit) {
    ROTE_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      projection_[gate] =
          static_cast<const T*>(args.projection)[(row * kGates + gate) * width + unit];
      bias_[gate] = load_optional<T>(args.bias, gate * width + unit);
    }
    const Index index = row * width + unit;
    hidden_ = load_optional<T>(args.product.left, index);
    if constexpr (Kind == CellKind::LSTM) {
      initial_cell_ = load_optional<T>(args.initial_cell, index);
      cell_ = load_optional<C>(args.is_first ? nullptr : args.cell, index);
    }
    length_ = load_optional<long>(args.lengths, row);
  }

  void finish(const Args& args, Index width, Index row, Index unit, const C* products) const {
    constexpr int kActivations = get_activation_count(Kind);
    Value<C> projection[kGates], recurrent[kGates];
    ROTE_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      projection[gate] = cast<C>(projection_[gate]);
      recurrent[gate] = products[gate] + cast<C>(bias_[gate]);
    }
    const CellState<Value<C>> state = {cast<C>(hidden_),
                                       args.is_first ? cast<C>(initial_cell_) : cell_};
    auto next = advance_state<Kind>(projection, recurrent, state);
    const bool is_padding = args.lengths != nullptr && args.time >= length_;
    if (is_padding) next = {state, {}};

    const Index index = row * width + unit;
    store_optional<T>(args.next_hidden, index, next.state.hidden);
    if constexpr (Kind == CellKind::LSTM) {
      static_cast<C*>(args.cell)[index] = next.state.cell.raw;
      store_optional<T>(args.last_cell, index, next.state.cell);
    }
    store_optional<T>(args.output, index, is_padding ? Value<C>(0) : next.state.hidden);
    store_optional<T>(args.history, index, state.hidden);
    ROTE_UNROLL
    for (int i = 0; i < kActivations; ++i)
      store_optional<C>(args.activations, (row * kActivations + i) * width + unit,
                        next.activations[i]);
  }

 private:
  T projection_[kGates] = {};
  T bias_[kGates] = {};
  T hidden_ = {};
  T initial_cell_ = {};
  C cell_ = 0;
  long length_ = 0;
};

template <CellKind Kind, class T, class Index>
class BackwardUnit {
 public:
  using Args = BackwardStepArgs;
  using Element = T;
  using Offset = Index;
  using C = Opmath<T>;
  static constexpr bool kIsBackward = true;
  static constexpr int kGates = get_gate_count(Kind);
  static constexpr int kProducts = 1;

  void load(const Args& args, Index width, Index row, Index unit) {
    ROTE_UNROLL
    for (int i = 0; i < kActivations; ++i)
      activations_[i] = load_optional<C>(args.activations, (row * kActivations + i) * width + unit);
    const Index index = row * width + unit;
    const bool is_first = args.product.left == nullptr;
    grad_output_ = load_optional<T>(args.grad_output, index);
    grad_last_hidden_ = load_optional<T>(args.grad_last_hidden, index);
    grad_hidden_ = load_optional<C>(is_first ? nullptr : args.grad_hidden, index);
    if constexpr (Kind == CellKind::LSTM) {
      grad_last_cell_ = load_optional<T>(args.grad_last_cell, index);
      grad_cell_ = load_optional<C>(is_first ? nullptr : args.grad_cell, index);
    }
    length_ = load_optional<long>(args.lengths, row);
  }

  void finish(const Args& args, Index width, Index row, Index unit, const C* products) const {
    const Index index = row * width + unit;
    CellState<Value<C>> grad = {grad_hidden_ + products[0], grad_cell_};
    if (args.product.left == nullptr) grad = {cast<C>(grad_last_hidden_), cast<C>(grad_last_cell_)};
    if (args.activations == nullptr) {
      store_optional<T>(args.grad_initial_hidden, index, grad.hidden);
      if constexpr (Kind == CellKind::LSTM)
        store_optional<T>(args.grad_initial_cell, index, grad.cell);
      return;
    }
    Value<C> grad_projection[kGates] = {}, grad_recurrent[kGates] = {};
    if (args.lengths == nullptr || args.time < length_) {
      Value<C> activations[kActivations];
      ROTE_UNROLL
      for (int i = 0; i < kActivations; ++i) activations[i] = activations_[i];
      grad.hidden = grad.hidden + cast<C>(grad_output_);
      backpropagate_state<Kind>(activations, grad, grad_projection, grad_recurrent);
    }
    static_cast<C*>(args.grad_hidden)[index] = grad.hidden.raw;
    if constexpr (Kind == CellKind::LSTM) static_cast<C*>(args.grad_cell)[index] = grad.cell.raw;
    ROTE_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      const Index gate_index = (row * kGates + gate) * width + unit;
      static_cast<T*>(args.grad_projection)[gate_index] = cast<T>(grad_projection[gate].raw);
      if constexpr (has_recurrent_gradient(Kind))
        static_cast<T*>(args.grad_recurrent)[gate_index] = cast<T>(grad_recurrent[gate].raw);
    }
  }

 private:
  static constexpr int kActivations = get_activation_count(Kind);

  C activations_[kActivations] = {};
  T grad_output_ = {};
  T grad_last_hidden_ = {};
  T grad_last_cell_ = {};
  C grad_hidden_ = 0;
  C grad_cell_ = 0;
  long length_ = 0;
};

/// The cell alone, after another kernel has computed the recurrent product. A thread takes a unit.
template <class Unit>
struct CellTimeStep {
  using Shape = TimeStepShape;
  using Args = typename Unit::Args;
  using Index = typename Unit::Offset;
  using C = typename Unit::C;

  static void run(const Shape& shape, const Args& args) {
    if (global_index() >= shape.batch * shape.width) return;
    const auto width = static_cast<Index>(shape.width);
    const Index row = static_cast<Index>(global_index()) / width;
    const Index unit = static_cast<Index>(global_index()) - row * width;
    Unit cell;
    cell.load(args, width, row, unit);
    C products[Unit::kProducts];
    ROTE_UNROLL
    for (int i = 0; i < Unit::kProducts; ++i)
      products[i] = cast<C>(load_optional<typename Unit::Element>(
          args.product.result, (row * Unit::kProducts + i) * width + unit));
    cell.finish(args, width, row, unit, products);
  }
};

/// The recurrent product and the cell in one kernel, for sizes where latency dominates.
///
/// Each warp computes a kSide by kSide tile of one gate's product. Its lanes split the inner axis,
/// so operands go from coalesced loads of Width elements straight to registers, and Loads of them
/// for each row are in flight at once. A cell with one gate splits the inner axis among warps too.
template <class Unit, int Width, int Loads>
struct FusedTimeStep {
  using Shape = TimeStepShape;
  using Args = typename Unit::Args;
  using T = typename Unit::Element;
  using C = typename Unit::C;
  using Terms = Vector<T, Width>;
  static constexpr int kSide = kStateTileUnits;
  static constexpr int kRowGroups = kStateTileRows / kSide;
  static_assert(kRowGroups * kMaxProductParts * kWarp == kThreads);
  static constexpr int kSlices = get_slice_count(Unit::kGates);
  static constexpr int kParts = kSlices * Unit::kGates;
  static constexpr int kLoadStride = kSlices * kWarp * Width;
  static constexpr int kTileSize = kStateTileRows * kStateTileUnits;
  static constexpr int kSumsPerLane = kSide * kSide / kWarp;

  static void run(const Shape& shape, const Args& args) {
    ROTE_SHARED Vector<C, kSumsPerLane> partial_sums[kParts][kRowGroups][kWarp];
    const auto batch = static_cast<int>(shape.batch);
    const auto width = static_cast<int>(shape.width);
    const unsigned unit_tiles = static_cast<unsigned>(width + kSide - 1) / kSide;
    const int first_row = static_cast<int>(block_index() / unit_tiles) * kStateTileRows;
    const int first_unit = static_cast<int>(block_index() % unit_tiles) * kSide;
    const auto thread = static_cast<unsigned>(thread_index());
    const int row = first_row + static_cast<int>(thread / kSide);
    const int unit = first_unit + static_cast<int>(thread % kSide);
    const bool has_unit = thread < kTileSize && row < batch && unit < width;
    Unit cell;
    if (has_unit) cell.load(args, width, row, unit);

    C products[Unit::kProducts] = {};
    if (args.product.left != nullptr) {
      // Consecutive warps run on different schedulers, also when only one row group has work.
      const auto part = static_cast<int>(thread / kWarp % kMaxProductParts);
      const auto group = static_cast<int>(thread / kWarp / kMaxProductParts);
      if (part < kParts && first_row + group * kSide < batch)
        partial_sums[part][group][thread % kWarp] =
            multiply_tile(args.product, batch, width, first_row + group * kSide, first_unit, part);
      sync_block();
      ROTE_UNROLL
      for (int i = 0; i < kParts; ++i) {
        if (has_unit)
          products[i % Unit::kProducts] +=
              partial_sums[i][thread / (kSide * kSide)][thread / kSumsPerLane % kWarp]
                  .lanes[thread % kSumsPerLane];
      }
    }
    if (has_unit) cell.finish(args, width, row, unit, products);
  }

  /// Lane i gets the tile's elements from i * kSumsPerLane on, in row-major order.
  static Vector<C, kSumsPerLane> multiply_tile(const RecurrentProduct& product, int batch,
                                               int width, int first_row, int first_unit, int part) {
    // Forward, a gate is a range of the weight's rows. Backward, it is a range of the inner axis.
    const int gate = part / kSlices;
    const int stride = Unit::kIsBackward ? Unit::kGates * width : width;
    const T* left = static_cast<const T*>(product.left) +
                    (first_row * stride + (Unit::kIsBackward ? gate * width : 0));
    const T* weight = static_cast<const T*>(product.weight) +
                      (first_unit * stride + gate * width * (Unit::kIsBackward ? 1 : width));
    const int lane = static_cast<int>(static_cast<unsigned>(thread_index()) % kWarp);
    C sums[kSide * kSide] = {};
    for (int start = part % kSlices * kWarp * Width; start < width; start += Loads * kLoadStride) {
      Terms rows[Loads][kSide], columns[Loads][kSide];
      ROTE_UNROLL
      for (int i = 0; i < Loads; ++i) {
        const int term = start + i * kLoadStride + lane * Width;
        load_lines(rows[i], left, stride, batch - first_row, term, width);
        load_lines(columns[i], weight, stride, width - first_unit, term, width);
      }
      ROTE_UNROLL
      for (int i = 0; i < Loads; ++i) add_products(sums, rows[i], columns[i]);
    }
    reduce_across_lanes<kWarp / 2>(sums, lane);
    Vector<C, kSumsPerLane> result;
    ROTE_UNROLL
    for (int i = 0; i < kSumsPerLane; ++i) result.lanes[i] = sums[i];
    return result;
  }

  /// Lines from `line_count` on and terms from `width` on are zeros.
  static void load_lines(Terms (&lines)[kSide], const T* first, int stride, int line_count,
                         int term, int width) {
    ROTE_UNROLL
    for (int i = 0; i < kSide; ++i) {
      lines[i] = Terms();
      if (i < line_count && term < width)
        lines[i] = *reinterpret_cast<const Terms*>(first + (i * stride + term));
    }
  }

  static void add_products(C (&sums)[kSide * kSide], const Terms (&rows)[kSide],
                           const Terms (&columns)[kSide]) {
    ROTE_UNROLL
    for (int term = 0; term < Width; ++term) {
      ROTE_UNROLL
      for (int i = 0; i < kSide * kSide; ++i)
        sums[i] = ::fma(cast<C>(rows[i / kSide][term]), cast<C>(columns[i % kSide][term]), sums[i]);
    }
  }

  /// A reduce-scatter: in each round a lane keeps one half of its sums and sends the other.
  template <int LaneMask>
  static void reduce_across_lanes(C (&sums)[kSide * kSide], int lane) {
    constexpr int kHalf = LaneMask * kSumsPerLane;
    const bool keeps_upper = (lane & LaneMask) != 0;
    ROTE_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      const C lower = sums[i];
      const C upper = sums[i + kHalf];
      sums[i] = (keeps_upper ? upper : lower) + shuffle_xor(keeps_upper ? lower : upper, LaneMask);
    }
    if constexpr (LaneMask > 1) reduce_across_lanes<LaneMask / 2>(sums, lane);
  }
};

}  // namespace rote::gpu
