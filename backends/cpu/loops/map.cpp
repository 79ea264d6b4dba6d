#include "backends/cpu/loops/map.h"

#include <algorithm>

#include "backends/common/exponent_check.h"
#include "backends/cpu/loops/fused.h"
#include "backends/cpu/loops/tiling.h"
#include "backends/cpu/runtime/streaming.h"
#include "base/pool.h"
#include "ops/elementwise/program.h"
#include "ops/helpers.h"
#include "runtime/registry/registry.h"

namespace rote::cpu {
namespace {

using Nest = LoopNest<kMaxMapOperands>;
using MapTiling = Tiling<kMaxMapOperands>;
using Tiles = MapTiling::Tiles;

// Maps tile by tile. An operand whose dtype or strides the loop does not support is staged in a
// buffer.
class TiledMap {
 public:
  TiledMap(Nest nest, ArrayRef<const TensorSpec*> operands, Dtype compute, MapLoop loop, Cost& cost)
      : tiling_(std::move(nest), operands),
        loop_(loop),
        cost_(&cost),
        buffer_bytes_(tiling_.tile_size() * element_size(compute)) {
    for (std::size_t k = 0; k < operands.size(); ++k) {
      const Dtype dtype = operands[k]->dtype();
      if (dtype == compute && tiling_.col_stride(k) <= 1) continue;
      convert_[k] = k == 0 ? get_converter(dtype, compute) : get_converter(compute, dtype);
      ++buffer_count_;
    }
    if (convert_[0] == nullptr) stream_ = find_streaming_copy(*operands[0]);
  }

  void operator()(const KernelArgs& args) const {
    const bool streams = stream_ != nullptr && args.request() != WriteRequest::InPlace;
    parallel_for(*cost_, tiling_.tile_count(), tiling_.tile_units() * (1 + buffer_count_),
                 [&](Index begin, Index end) {
                   const StreamingStoreGuard store_guard(streams);
                   const detail::Scratch<std::byte> scratch((buffer_count_ + (streams ? 1 : 0)) *
                                                            buffer_bytes_);
                   tiling_.for_each_tile(args, 1, begin, end,
                                         [&](const Tiles& tiles, Index rows, Index cols) {
                                           map_tile(tiles, rows, cols, scratch.data(),
                                                    streams ? stream_ : convert_[0]);
                                         });
                 });
  }

 private:
  void map_tile(const Tiles& tiles, Index rows, Index cols, std::byte* buffer,
                Convert write) const {
    const auto next_buffer = [&] { return std::exchange(buffer, buffer + buffer_bytes_); };
    Tiles staged = tiles;
    if (write != nullptr) staged[0] = {next_buffer(), cols, 1};
    for (std::size_t k = 1; k < tiling_.operand_count(); ++k) {
      if (convert_[k] != nullptr)
        staged[k] = convert_to_buffer(convert_[k], next_buffer(), tiles[k], rows, cols);
    }
    loop_(staged.data(), rows, cols);
    if (write != nullptr) write(tiles[0], staged[0], rows, cols);
  }

  MapTiling tiling_;
  MapLoop loop_;
  Cost* cost_;
  std::size_t buffer_bytes_;
  Index buffer_count_ = 0;
  std::array<Convert, kMaxMapOperands> convert_ = {};
  Convert stream_ = nullptr;
};

// Whether there are many short rows, each contiguous or broadcast, that can be copied a pack at a
// time.
bool has_short_rows(const Nest& nest, ArrayRef<const TensorSpec*> operands, Dtype compute) {
  if (nest.depth() < 2 || nest[0].size >= 32 || nest[1].size < 32 || element_size(compute) < 4)
    return false;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const Index inner_stride = nest[0].strides[k];
    const bool is_single = inner_stride == 0 && nest[1].strides[k] == 0;
    if (inner_stride < 0 || inner_stride > 1 || (operands[k]->dtype() != compute && !is_single))
      return false;
  }
  return true;
}

// Short rows would leave most lanes empty, so a tile is treated as one long row. The output's rows
// are adjacent in memory; each input whose rows are not is expanded into a buffer.
class CoalescedMap {
 public:
  CoalescedMap(const Nest& nest, ArrayRef<const TensorSpec*> operands, Dtype compute, MapLoop loop,
               Cost& cost)
      : tiling_(nest, operands, kTileElements / 2, ShortRows::Keep),
        loop_(loop),
        cost_(&cost),
        buffer_bytes_(round_up_to_cache_line(tiling_.tile_size() * element_size(compute))) {
    for (std::size_t k = 1; k < operands.size(); ++k) {
      const bool is_coalesced = nest[0].strides[k] == 1 && nest[1].strides[k] == nest[0].size;
      if (!is_coalesced) expand_[k] = get_converter(compute, operands[k]->dtype());
    }
  }

  void operator()(const KernelArgs& args) const {
    parallel_for(*cost_, tiling_.tile_count(), tiling_.tile_units(), [&](Index begin, Index end) {
      const detail::Scratch<std::byte> scratch(tiling_.operand_count() * buffer_bytes_);
      std::array<const void*, kMaxMapOperands> broadcast_rows = {};  // Each buffer's source row.
      tiling_.for_each_tile(args, 1, begin, end, [&](Tiles& tiles, Index rows, Index cols) {
        for (std::size_t k = 1; k < tiling_.operand_count(); ++k) {
          if (expand_[k] == nullptr) continue;
          const Tile buffer = {scratch.data() + k * buffer_bytes_, cols, 1};
          if (tiles[k].row_stride != 0) expand_[k](buffer, tiles[k], rows, cols);
          else if (std::exchange(broadcast_rows[k], tiles[k].data) != tiles[k].data)
            expand_[k](buffer, tiles[k], tiling_.tile_rows(), cols);
          tiles[k] = buffer;
        }
        loop_(tiles.data(), 1, rows * cols);
      });
    });
  }

 private:
  static std::size_t round_up_to_cache_line(std::size_t bytes) { return (bytes + 63) / 64 * 64; }

  MapTiling tiling_;
  MapLoop loop_;
  Cost* cost_;
  std::size_t buffer_bytes_;
  std::array<Convert, kMaxMapOperands> expand_ = {};
};

// The common case: a single row, with all operands in the compute type except single-element
// inputs.
template <std::size_t Operands>
class FlatMap {
 public:
  FlatMap(const Nest::Loop& row, ArrayRef<const TensorSpec*> operands, Dtype compute, MapLoop loop,
          Cost& cost)
      : loop_(loop),
        size_(row.size),
        element_bytes_(static_cast<Index>(element_size(compute))),
        cost_(&cost),
        stream_(find_streaming_copy(*operands[0])) {
    for (std::size_t k = 0; k < Operands; ++k) {
      steps_[k] = k == 0 ? 1 : row.strides[k];
      if (operands[k]->dtype() != compute)
        convert_[k] = get_converter(compute, operands[k]->dtype());
    }
  }

  void operator()(const KernelArgs& args) const {
    std::array<Tile, Operands> tiles;
    std::array<double, Operands> scalars;
#pragma GCC unroll 4
    for (std::size_t k = 0; k < Operands; ++k) {
      tiles[k] = {get_operand_data(args, k), 0, steps_[k]};
      if (k == 0 || convert_[k] == nullptr) continue;
      const Tile single = {&scalars[k], 0, 0};
      convert_[k](single, tiles[k], 1, 1);
      tiles[k].data = single.data;
    }
    if (size_ < Cost::kAlwaysSerial) loop_(tiles.data(), 1, size_);
    else run_in_blocks(tiles, args.request());
  }

 private:
  // Small enough that loading the next block overlaps with this block's non-temporal stores.
  static constexpr Index kBlock = 128;

  void advance_tile(Tile& tile, Index elements) const {
    tile.data = static_cast<std::byte*>(tile.data) + elements * tile.col_stride * element_bytes_;
  }

  std::array<Tile, Operands> advance_to_block(std::array<Tile, Operands> tiles, Index block) const {
    for (Tile& tile : tiles) advance_tile(tile, block * kBlock);
    return tiles;
  }

  void stream_blocks(const std::array<Tile, Operands>& tiles, Index begin, Index end) const {
    const StreamingStoreGuard store_guard(true);
    alignas(64) std::array<double, kBlock> buffer;
    std::array<Tile, Operands> current = advance_to_block(tiles, begin);
    Tile target = std::exchange(current[0], {buffer.data(), 0, 1});
    for (Index block = begin; block < end; ++block) {
      const Index count = std::min(kBlock, size_ - block * kBlock);
      loop_(current.data(), 1, count);
      stream_(target, current[0], 1, count);
      advance_tile(target, count);
      for (std::size_t k = 1; k < Operands; ++k) advance_tile(current[k], count);
    }
  }

  [[gnu::noinline]] void run_in_blocks(const std::array<Tile, Operands>& tiles,
                                       WriteRequest request) const {
    const bool streams = stream_ != nullptr && request != WriteRequest::InPlace;
    parallel_for(*cost_, ceil_div(size_, kBlock), kBlock, [&](Index begin, Index end) {
      if (streams) stream_blocks(tiles, begin, end);
      else
        loop_(advance_to_block(tiles, begin).data(), 1,
              std::min(end * kBlock, size_) - begin * kBlock);
    });
  }

  MapLoop loop_;
  Index size_;
  std::array<Index, Operands> steps_;
  std::array<Convert, Operands> convert_ = {};
  Index element_bytes_;
  Cost* cost_;
  Convert stream_;
};

bool is_flat(const Nest& nest, ArrayRef<const TensorSpec*> operands, Dtype compute) {
  if (nest.depth() > 1 || operands[0]->dtype() != compute) return false;
  for (std::size_t k = 0; k < operands.size() && nest.depth() == 1; ++k) {
    if (nest[0].strides[k] > (operands[k]->dtype() == compute ? 1 : 0)) return false;
  }
  return true;
}

// The source is read backwards along the axes that have a bit in `flipped`.
Launch prepare_copy(KernelSetup& setup, std::uint64_t flipped) {
  Cost& cost = visit_dtype(setup.output().dtype(), []<class T>(T) -> Cost& {
    static constinit Cost copy_cost("copy", dtype_of<T>());
    return copy_cost;
  });
  setup.take_as_given();
  const TensorSpec& source = setup.input(0);
  const TensorSpec& target = setup.output();
  const std::array operands = {&target, &source};
  Nest nest;
  Index first = 0;
  // The source's extra leading axes have size 1, and broadcast_stride skips them.
  for (const Index axis : axis_order(target.sizes(), operands)) {
    Nest::Loop loop{target.size(axis),
                    {target.stride(axis), broadcast_stride(source, target.rank(), axis)}};
    if ((flipped >> axis & 1U) != 0)
      first += (loop.size - 1) * std::exchange(loop.strides[1], -loop.strides[1]);
    nest.add(loop);
  }
  const ShortRows short_rows =
      has_short_rows(nest, operands, target.dtype()) ? ShortRows::Keep : ShortRows::Transpose;
  MapTiling tiling(std::move(nest), operands, kTileElements, short_rows);
  const Convert stream =
      target.dtype() == source.dtype() && tiling.col_stride(0) == 1 && tiling.col_stride(1) == 1
          ? find_streaming_copy(target)
          : nullptr;
  return [&cost, tiling = std::move(tiling), streams = stream != nullptr,
          skipped = first * static_cast<Index>(element_size(source.dtype())),
          convert = stream != nullptr ? stream : get_converter(target.dtype(), source.dtype())](
             const KernelArgs& args) {
    if (args.request() == WriteRequest::InPlace) return;
    const Index units = tiling.tile_units() * (tiling.gathers() ? 4 : 1);
    parallel_for(cost, tiling.tile_count(), units, [&](Index begin, Index end) {
      const StreamingStoreGuard store_guard(streams);
      tiling.for_each_tile(args, 1, begin, end, [&](Tiles& tiles, Index rows, Index cols) {
        tiles[1].data = static_cast<std::byte*>(tiles[1].data) + skipped;
        convert(tiles[0], tiles[1], rows, cols);
      });
    });
  };
}

[[maybe_unused]] const bool kAttached = [] {
  attach_general("copy", "tiled", [](KernelSetup& setup) { return prepare_copy(setup, 0); });
  attach_general("flip", "tiled", [](KernelSetup& setup) {
    return prepare_copy(setup, setup.attrs<FlipAttrs>().axes(setup.output().rank()));
  });
  return true;
}();

Launch prepare_map(ArrayRef<const TensorSpec*> operands, Dtype compute, MapLoop loop, Cost& cost) {
  Nest nest = make_loop_nest<kMaxMapOperands>(operands[0]->sizes(), operands);
  if (has_short_rows(nest, operands, compute) && nest[1].strides[0] == nest[0].size &&
      nest[0].strides[0] == 1)
    return CoalescedMap(nest, operands, compute, loop, cost);
  if (!is_flat(nest, operands, compute))
    return TiledMap(std::move(nest), operands, compute, loop, cost);
  const Nest::Loop row = nest.take();
  if (operands.size() == 2) return FlatMap<2>(row, operands, compute, loop, cost);
  if (operands.size() == 3) return FlatMap<3>(row, operands, compute, loop, cost);
  if (operands.size() == 4) return FlatMap<4>(row, operands, compute, loop, cost);
  if (operands.size() == 5) return FlatMap<5>(row, operands, compute, loop, cost);
  return FlatMap<kMaxMapOperands>(row, operands, compute, loop, cost);
}

}  // namespace

void attach_map(std::string_view op, bool compares, const LoopsByDtype& loops) {
  const Op& definition = detail::get_or_declare_op(op).set(get_loop_table(), loops);
  attach_general(op, "vector", [&definition, compares, loops](KernelSetup& setup) -> Launch {
    const ElementwiseCall call(setup, compares);
    const bool on_bools = loops[0].run != nullptr &&
                          std::ranges::all_of(call.operands, [](const TensorSpec* operand) {
                            return operand->dtype() == kBool;
                          });
    const Dtype compute = on_bools ? kBool : call.compute;
    const CostedLoop& loop = loops[static_cast<std::size_t>(compute)];
    Launch launch = add_exponent_check(definition.name(), setup,
                                       prepare_map(call.operands, compute, loop.run, *loop.cost));
    if (is_floating_point(compute) || !definition.find(formula_table())->divides) return launch;
    return [&definition, launch = std::move(launch), compute](const KernelArgs& args) {
      require_all(args.input(1).to(compute).all(), definition.name(), "integer division by zero");
      launch(args);
    };
  });
}

}  // namespace rote::cpu
