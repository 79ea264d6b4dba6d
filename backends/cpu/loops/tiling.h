// Splits the operands of an element-wise call into tiles: the innermost loop spans the columns, and
// one other loop the rows.
#pragma once

#include <algorithm>
#include <optional>

#include "backends/common/loop_nest.h"
#include "backends/cpu/loops/tile.h"

namespace rote::cpu {

inline constexpr Index kTileEdge = 64;
inline constexpr Index kTileElements = kTileEdge * kTileEdge;

inline std::byte* get_operand_data(const KernelArgs& args, std::size_t operand,
                                   std::size_t outputs = 1) {
  return (operand < outputs ? args.output(operand) : args.input(operand - outputs))
      .impl()
      ->get_data();
}

enum class ShortRows : std::uint8_t { Transpose, Keep };

template <std::size_t Operands>
class Tiling {
 public:
  using Nest = LoopNest<Operands>;
  using Tiles = std::array<Tile, Operands>;

  Tiling(Nest nest, ArrayRef<const TensorSpec*> operands, Index tile_elements = kTileElements,
         ShortRows short_rows = ShortRows::Transpose)
      : outer_(std::move(nest)), operand_count_(operands.size()), cols_(outer_.take()) {
    const std::optional<std::size_t> row_level = find_transposed_level();
    rows_ = outer_.take(row_level.value_or(0));
    // Very short rows waste most of each vector; gathering columns is cheaper.
    if (short_rows == ShortRows::Transpose && cols_.size <= 4 && rows_.size >= 32)
      std::swap(cols_, rows_);
    tile_cols_ = std::min(
        cols_.size, gathers() ? tile_elements / std::min(rows_.size, kTileEdge) : tile_elements);
    tile_rows_ = std::min(rows_.size, tile_elements / tile_cols_);
    for (std::size_t k = 0; k < operand_count_; ++k)
      element_bytes_[k] = static_cast<Index>(element_size(operands[k]->dtype()));
  }

  std::size_t operand_count() const { return operand_count_; }
  Index col_stride(std::size_t operand) const {
    return cols_.size == 1 ? 1 : cols_.strides[operand];
  }
  bool gathers() const {
    return std::ranges::any_of(cols_.strides, [](Index stride) { return stride > 1; });
  }
  Index tile_rows() const { return tile_rows_; }
  Index tile_size() const { return tile_rows_ * tile_cols_; }
  /// The work per tile, in elements, including each row's setup and partial last vector.
  Index tile_units() const { return tile_rows_ * (tile_cols_ + (tile_rows_ > 1 ? 24 : 0)); }
  Index tile_count() const {
    return ceil_div(cols_.size, tile_cols_) * ceil_div(rows_.size, tile_rows_) * outer_.steps();
  }

  /// The operands are the call's first `outputs` outputs, then its inputs.
  template <class Visit>
  void for_each_tile(const KernelArgs& args, std::size_t outputs, Index begin, Index end,
                     const Visit& visit) const {
    const Index col_tiles = ceil_div(cols_.size, tile_cols_);
    const Index row_tiles = ceil_div(rows_.size, tile_rows_);
    for (Index tile = begin; tile < end; ++tile) {
      const Index col = tile % col_tiles * tile_cols_;
      const Index row = tile / col_tiles % row_tiles * tile_rows_;
      const typename Nest::Offsets offsets = outer_.offsets_at(tile / col_tiles / row_tiles);
      Tiles tiles;
      for (std::size_t k = 0; k < operand_count_; ++k) {
        const Index offset = offsets[k] + row * rows_.strides[k] + col * cols_.strides[k];
        tiles[k] = {get_operand_data(args, k, outputs) + offset * element_bytes_[k],
                    rows_.strides[k], col_stride(k)};
      }
      visit(tiles, std::min(tile_rows_, rows_.size - row), std::min(tile_cols_, cols_.size - col));
    }
  }

 private:
  // Returns the level of the loop along which an operand is contiguous, if that is not the
  // innermost loop.
  std::optional<std::size_t> find_transposed_level() const {
    for (std::size_t k = 0; k < operand_count_; ++k) {
      for (std::size_t level = 0; level < outer_.depth(); ++level) {
        if (cols_.strides[k] > 1 && outer_[level].strides[k] == 1) return level;
      }
    }
    return std::nullopt;
  }

  Nest outer_;
  std::size_t operand_count_;
  Nest::Loop cols_;
  Nest::Loop rows_;
  Index tile_cols_;
  Index tile_rows_;
  Nest::Offsets element_bytes_ = {};
};

}  // namespace rote::cpu
