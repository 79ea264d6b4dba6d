#if defined(ROTE_CPU_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTE_CPU_TRANSPOSE_INL_H
#undef ROTE_CPU_TRANSPOSE_INL_H
#else
#define ROTE_CPU_TRANSPOSE_INL_H
#endif

#include "backends/cpu/loops/tile.h"
#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

// Transposes within each 128-bit block, across as many vectors as a block has lanes.
template <class Tag, class Load, class Store>
HWY_INLINE void transpose_128bit_blocks(Tag tag, Load load, Store store) {
  const auto zip = [=](auto a, auto b, Index row) ROTE_INLINE_LAMBDA {
    store(row, hn::InterleaveLower(tag, a, b));
    store(row + 1, hn::InterleaveUpper(tag, a, b));
  };
  const auto a = load(0);
  const auto b = load(1);
  if constexpr (sizeof(hn::TFromD<Tag>) == 8) {
    zip(a, b, 0);
  } else {
    const auto c = load(2);
    const auto d = load(3);
    zip(hn::InterleaveLower(tag, a, c), hn::InterleaveLower(tag, b, d), 0);
    zip(hn::InterleaveUpper(tag, a, c), hn::InterleaveUpper(tag, b, d), 2);
  }
}

// Transposes a square of 512-bit vectors. Each cache line is touched once, so no stride can cause
// conflict misses.
template <class T>
HWY_INLINE void transpose_square(T* to, Index to_stride, const T* from, Index from_stride) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr Index kBlockLanes = 16 / sizeof(T);
  typename Pack<T>::Raw blocks[4][kBlockLanes];
#pragma GCC unroll 4
  for (Index p = 0; p < 4; ++p) {
    transpose_128bit_blocks(
        kTag,
        [&](Index j) ROTE_INLINE_LAMBDA {
          return hn::LoadU(kTag, from + (p * kBlockLanes + j) * from_stride);
        },
        [&](Index row, auto values) ROTE_INLINE_LAMBDA { blocks[p][row] = values; });
  }
  const auto store_halves = [&](Index row, auto first, auto last) ROTE_INLINE_LAMBDA {
    hn::StoreU(hn::ConcatLowerLower(kTag, last, first), kTag, to + row * to_stride);
    hn::StoreU(hn::ConcatUpperUpper(kTag, last, first), kTag,
               to + (row + 2 * kBlockLanes) * to_stride);
  };
#pragma GCC unroll 4
  for (Index row = 0; row < kBlockLanes; ++row) {
    store_halves(row, hn::InterleaveEvenBlocks(kTag, blocks[0][row], blocks[1][row]),
                 hn::InterleaveEvenBlocks(kTag, blocks[2][row], blocks[3][row]));
    store_halves(row + kBlockLanes, hn::InterleaveOddBlocks(kTag, blocks[0][row], blocks[1][row]),
                 hn::InterleaveOddBlocks(kTag, blocks[2][row], blocks[3][row]));
  }
}

// Writes 16 / sizeof(T) rows, each one vector wide. The loads put each 128-bit half in its final
// position, so no shuffle crosses halves.
template <class Tag, class T>
HWY_INLINE void transpose_block(Tag tag, T* to, Index to_stride, const T* from, Index from_stride) {
  constexpr Index kRows = 16 / sizeof(T);
  const auto column = [=](Index j) ROTE_INLINE_LAMBDA {
    if constexpr (hn::MaxLanes(Tag()) == kRows) {
      return hn::LoadU(tag, from + j * from_stride);
    } else {
      const hn::Half<Tag> half;
      return hn::Combine(tag, hn::LoadU(half, from + (j + kRows) * from_stride),
                         hn::LoadU(half, from + j * from_stride));
    }
  };
  transpose_128bit_blocks(tag, column, [=](Index row, auto values) ROTE_INLINE_LAMBDA {
    hn::StoreU(values, tag, to + row * to_stride);
  });
}

template <class T>
void transpose_by_blocks(Matrix<T> to, Matrix<const T> from, Index rows, Index cols) {
  constexpr Index kRows = 16 / sizeof(T);
  constexpr hn::CappedTag<T, 2 * kRows> kTag;
  constexpr Index kCols = hn::MaxLanes(kTag);
  const Index full_rows = rows / kRows * kRows;
  const Index full_cols = cols / kCols * kCols;
  for (Index col = 0; col < full_cols; col += kCols) {
    for (Index row = 0; row < full_rows; row += kRows)
      transpose_block(kTag, &to(row, col), to.row_stride, &from(row, col), from.col_stride);
  }
  for (Index col = full_rows < rows ? 0 : full_cols; col < cols; ++col) {
    for (Index row = col < full_cols ? full_rows : 0; row < rows; ++row)
      to(row, col) = from(row, col);
  }
}

/// Copies elements of 4 or 8 bytes from contiguous columns to contiguous rows.
template <class T>
void transpose(Matrix<T> to, Matrix<const T> from, Index rows, Index cols) {
  constexpr Index kEdge = kLanes<T>;
  if constexpr (kEdge * sizeof(T) == 64) {
    const Index full_rows = rows / kEdge * kEdge;
    const Index full_cols = cols / kEdge * kEdge;
    for (Index col = 0; col < full_cols; col += kEdge) {
      for (Index row = 0; row < full_rows; row += kEdge)
        transpose_square(&to(row, col), to.row_stride, &from(row, col), from.col_stride);
    }
    if (full_rows < rows)
      transpose_by_blocks(to.from(full_rows, 0), from.from(full_rows, 0), rows - full_rows,
                          full_cols);
    if (full_cols < cols)
      transpose_by_blocks(to.from(0, full_cols), from.from(0, full_cols), rows, cols - full_cols);
  } else {
    transpose_by_blocks(to, from, rows, cols);
  }
}

}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
