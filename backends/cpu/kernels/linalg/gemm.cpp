// Each element's summation order depends only on k, regardless of how the GEMM is partitioned.
#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/linalg/gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/linalg/gemm.h"
#include "backends/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

// A register tile: its accumulators, one row of b and one element of a just fill the vector
// registers.
constexpr int kTileRows = 6;
constexpr int kTilePacks = HWY_TARGET <= HWY_AVX3 ? 4 : 2;
template <class T>
constexpr Index kTileCols = kTilePacks * kLanes<T>;
// A narrower tile has registers for more rows, which it needs to saturate the FMA units.
constexpr int kNarrowTileRows = 8;

// A block of b stays in L2 while the rows of a are multiplied by it.
constexpr Index kBlockDepth = 256;
constexpr Index kBlockBytes = 256 << 10;
constexpr Index kBlockRows = 8 * kTileRows;
// Reading b unpacked costs little if a tile reads several consecutive cache lines, or if the row
// stride is small.
constexpr Index get_max_unpacked_rows(std::size_t row_bytes) {
  return (kTilePacks == 4 || row_bytes < 2048 ? 11 : 2) * kTileRows;
}
// Above this size, a thread's operands come from DRAM rather than from the last-level cache.
constexpr Index kMaxCachedBytes = 8 << 20;

// Parameters shared by all tiles of one block.
template <class T>
struct TileParams {
  Index depth;
  Index a_row_stride;
  Index a_col_stride;
  Index c_stride;
  Index addend_row_stride;
  bool addend_is_column;
  T scale;
};

template <class T, int Rows, int Packs>
HWY_INLINE void multiply_tile(const TileParams<T>& params, const T* a, const T* b, Index b_stride,
                              T* c, const T* addend, Index cols) {
  // Raw vectors, because an array of Pack would be zero-initialized in memory first.
  typename Pack<T>::Raw sums[Rows][Packs];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Packs; ++i) sums[i / Packs][i % Packs] = Pack<T>().raw;
  const Index a_row_stride = params.a_row_stride;
  const Index a_col_stride = params.a_col_stride;
#pragma GCC unroll 2
  for (Index left = params.depth; left > 0; --left, a += a_col_stride, b += b_stride) {
    Pack<T> row[Packs];
#pragma GCC unroll 4
    for (int p = 0; p < Packs; ++p) row[p] = Pack<T>::load(b + p * kLanes<T>);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const Pack<T> element = a[r * a_row_stride];
#pragma GCC unroll 4
      for (int p = 0; p < Packs; ++p) sums[r][p] = fma(element, row[p], sums[r][p]).raw;
    }
  }

  const Pack<T> scale = params.scale;
  const Index c_stride = params.c_stride;
  const Index addend_stride = params.addend_row_stride;
  const auto finish = [&](auto last, const auto& load_addend) ROTE_INLINE_LAMBDA {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const auto store = [&](auto at, Pack<T> sum) ROTE_INLINE_LAMBDA {
        at.store(c + r * c_stride, fma(sum, scale, load_addend(r, at)));
      };
#pragma GCC unroll 4
      for (int p = 0; p < Packs - 1; ++p) store(PackOffset<T, true>{p * kLanes<T>}, sums[r][p]);
      store(last, sums[r][Packs - 1]);
    }
  };
  const auto finish_at = [&](auto last) ROTE_INLINE_LAMBDA {
    if (addend == nullptr) finish(last, [](int, auto) ROTE_INLINE_LAMBDA { return Pack<T>(); });
    else if (params.addend_is_column)
      finish(last,
             [&](int r, auto) ROTE_INLINE_LAMBDA { return Pack<T>(addend[r * addend_stride]); });
    else
      finish(last, [&](int r, auto at)
                       ROTE_INLINE_LAMBDA { return at.load(addend + r * addend_stride); });
  };
  constexpr Index kLast = (Packs - 1) * kLanes<T>;
  if (cols == Packs * kLanes<T>) finish_at(PackOffset<T, true>{kLast});
  else finish_at(PackOffset<T, false>{kLast, cols - kLast});
}

template <class T, std::size_t... Shape>
constexpr auto make_tile_table(std::index_sequence<Shape...>) {
  constexpr auto kRows = [](int shape) {
    return std::min(shape / kTilePacks + 1,
                    (shape + 1) % kTilePacks == 0 ? kTileRows : kNarrowTileRows);
  };
  return std::array{&multiply_tile<T, kRows(Shape), Shape % kTilePacks + 1>...};
}

template <class T>
HWY_INLINE auto select_tile_kernel(Index rows, Index cols) {
  static constexpr auto kTable =
      make_tile_table<T>(std::make_index_sequence<std::size_t{kNarrowTileRows} * kTilePacks>());
  return kTable[(rows - 1) * kTilePacks + (cols - 1) / kLanes<T>];
}

// Packs columns of b into panels of one tile's width, zero-padded to a full pack.
template <class T>
HWY_NOINLINE void pack_panels(T* panels, Matrix<const T> b, Index depth, Index cols) {
  constexpr Index kWidth = kTileCols<T>;
  const Index full_cols = cols / kWidth * kWidth;
  if (b.col_stride == 1) {
    for (Index row = 0; row < depth; ++row) {
      const T* source = &b(row, 0);
      for (Index col = 0; col < full_cols; col += kWidth)
        std::memcpy(panels + col * depth + row * kWidth, source + col, kWidth * sizeof(T));
      for_each_pack<T>(cols - full_cols, [=](auto at) ROTE_INLINE_LAMBDA {
        at.load(source + full_cols).store(panels + full_cols * depth + row * kWidth + at.offset);
      });
    }
    return;
  }
  for (Index row = 0; row < depth && cols % kLanes<T> != 0; ++row)
    Pack<T>().store(panels + full_cols * depth + row * kWidth +
                    (cols - full_cols) / kLanes<T> * kLanes<T>);
  for (Index col = 0; col < cols; col += kWidth) {
    const Matrix<T> panel = {panels + col * depth, kWidth, 1};
    const Index width = std::min(kWidth, cols - col);
    if (b.row_stride == 1) {
      transpose(panel, b.from(0, col), depth, width);
      continue;
    }
    for (Index row = 0; row < depth; ++row) {
      for (Index j = 0; j < width; ++j) panel(row, j) = b(row, col + j);
    }
  }
}

// Copies contiguous columns of a into strips of one tile's height.
template <class T>
HWY_NOINLINE void pack_strips(T* strips, Matrix<const T> a, Index rows, Index depth) {
  const Index full_rows = rows / kTileRows * kTileRows;
  for (Index col = 0; col < depth; ++col) {
    const T* source = &a(0, col);
    T* target = strips + col * kTileRows;
    for (Index row = 0; row < full_rows; row += kTileRows)
      std::memcpy(target + row * depth, source + row, kTileRows * sizeof(T));
    for (Index row = full_rows; row < rows; ++row)
      target[full_rows * depth + row - full_rows] = source[row];
  }
}

template <class T>
Gemm<T> slice_gemm(const Gemm<T>& problem, Index row, Index rows, Index col, Index cols) {
  return {rows,
          cols,
          problem.k,
          problem.a.from(row, 0),
          problem.b.from(0, col),
          problem.c.from(row, col),
          problem.addend.data != nullptr ? problem.addend.from(row, col) : problem.addend,
          problem.scale};
}

// Prefetches a submatrix a few cache lines at a time, overlapped with the tile multiplications. The
// hardware prefetcher does not follow short runs with a large stride.
template <class T>
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(Matrix<const T> region, Index rows, Index cols) {
    if (region.col_stride != 1) {
      region = region.transposed();
      std::swap(rows, cols);
    }
    if (region.col_stride != 1 || rows <= 0 || cols <= 0) return;
    run_ = region.data;
    stride_ = region.row_stride;
    length_ = cols;
    runs_left_ = rows;
  }

  // Prefetches a fixed number of lines without branches, since a misprediction would stall the FMA
  // units.
  HWY_INLINE void step() {
    if (runs_left_ <= 0) return;
#pragma GCC unroll 8
    for (Index line = 0; line < kLinesPerStep; ++line) {
      __builtin_prefetch(run_ + offset_, 0, 2);
      const Index wraps = -static_cast<Index>(offset_ + kLine >= length_);
      offset_ = (offset_ + kLine) & ~wraps;
      run_ += stride_ & wraps;
      runs_left_ += wraps;
    }
  }

  static constexpr Index kLinesPerStep = 8;
  static constexpr Index kLine = 64 / sizeof(T);

 private:
  const T* run_ = nullptr;
  Index stride_ = 0;
  Index length_ = 0;
  Index runs_left_ = 0;
  Index offset_ = 0;
};

// The packing buffers of a block's operands.
template <class T>
struct Packed {
  const T* panels;
  Index first_col;  // Earlier columns of b are read unpacked.
  T* strips;        // Null if a is read unpacked.
};

// `before_tile(row, tile address in c)` runs before each tile.
template <class T, class BeforeTile>
HWY_INLINE void multiply_block(const Gemm<T>& block, const Packed<T>& packed,
                               BeforeTile before_tile) {
  const auto& [m, n, k, a, b, c, addend, scale] = block;
  const auto [panels, first_packed, strips] = packed;
  const TileParams<T> params = {k,
                                strips != nullptr ? 1 : a.row_stride,
                                strips != nullptr ? kTileRows : a.col_stride,
                                c.row_stride,
                                addend.row_stride,
                                addend.col_stride == 0,
                                scale};
  const Index tile_rows =
      strips == nullptr && n <= kTileCols<T> - kLanes<T> ? kNarrowTileRows : kTileRows;
  for (Index row = 0; row < m; row += tile_rows) {
    if (strips != nullptr && row % kBlockRows == 0)
      pack_strips(strips, a.from(row, 0), std::min(kBlockRows, m - row), k);
    const T* strip = strips != nullptr ? strips + row % kBlockRows * k : &a(row, 0);
    const Index rows = std::min(tile_rows, m - row);
    const auto multiply_columns = [&](Index begin, Index end, const T* source, Index stride,
                                      Index step) ROTE_INLINE_LAMBDA {
      T* target = &c(row, begin);
      const T* start = addend.data != nullptr ? &addend(row, begin) : nullptr;
      const Index start_step = start != nullptr ? addend.col_stride * kTileCols<T> : 0;
      for (Index left = end - begin; left > 0; left -= kTileCols<T>) {
        before_tile(row, target);
        if (rows == kTileRows && left >= kTileCols<T>) {
          multiply_tile<T, kTileRows, kTilePacks>(params, strip, source, stride, target, start,
                                                  kTileCols<T>);
        } else {
          const Index cols = std::min(left, kTileCols<T>);
          select_tile_kernel<T>(rows, cols)(params, strip, source, stride, target, start, cols);
        }
        source += step;
        target += kTileCols<T>;
        start += start_step;
      }
    };
    multiply_columns(0, first_packed, b.data, b.row_stride, kTileCols<T>);
    multiply_columns(first_packed, n, panels, kTileCols<T>, kTileCols<T> * k);
  }
}

// Prefetches the current tile of c, the next rows of a and, near the end, the next block of b. From
// the last-level cache, the start of each row is enough. From DRAM, every line must be prefetched.
template <class T>
void multiply_block_prefetching(const Gemm<T>& block, const Packed<T>& packed, const Gemm<T>& next,
                                bool exceeds_cache) {
  constexpr Index kLine = Prefetcher<T>::kLine;
  const Index col_tiles = ceil_div(block.n, kTileCols<T>);
  const Index a_rows = packed.strips != nullptr ? kBlockRows : kTileRows;
  const Index b_steps =
      next.k * next.n * static_cast<Index>(sizeof(T)) / (Prefetcher<T>::kLinesPerStep * 64);
  const Index b_from_row = block.m - kTileRows * (ceil_div(b_steps, col_tiles) + 1);
  const Index a_steps = exceeds_cache ? ceil_div(kTileRows * (block.k / kLine + 2),
                                                 Prefetcher<T>::kLinesPerStep * col_tiles)
                                      : 1;
  const Index c_prefetch_cols = exceeds_cache ? kTileCols<T> : 0;
  Prefetcher<T> a_prefetcher;
  Prefetcher<T> b_prefetcher(next.b, next.k, next.n);
  Index a_row = 0;
  multiply_block(block, packed, [&](Index row, T* tile) ROTE_INLINE_LAMBDA {
    if (row >= a_row) {
      a_row = row + a_rows;
      a_prefetcher = a_row < block.m ? Prefetcher<T>(block.a.from(a_row, 0),
                                                     std::min(a_rows, block.m - a_row), block.k)
                                     : Prefetcher<T>(next.a, std::min(a_rows, next.m), next.k);
    }
    for (Index col = 0; col <= c_prefetch_cols; col += kLine) {
#pragma GCC unroll 6
      for (Index r = 0; r < kTileRows; ++r)
        __builtin_prefetch(tile + r * block.c.row_stride + col, 1, 2);
    }
    for (Index step = 0; step < a_steps; ++step) a_prefetcher.step();
    if (row >= b_from_row) b_prefetcher.step();
  });
}

template <class T>
void gemm_tiled(const Gemm<T>& problem) {
  const auto& [m, n, k, a, b, c, addend, scale] = problem;
  constexpr Index kWidth = kTileCols<T>;
  constexpr Index kL1Elements = (16 << 10) / sizeof(T);
  const Index bytes = ((m + n) * k + m * n) * static_cast<Index>(sizeof(T));
  const bool exceeds_cache = bytes > kMaxCachedBytes;
  // Packing pays off when an operand is read many times and would not stay in L1.
  const bool packs_b =
      b.col_stride != 1 || (m > get_max_unpacked_rows(b.row_stride * sizeof(T)) &&
                            k * b.row_stride > kL1Elements && b.row_stride > kTilePacks * kWidth);
  // A wide tile hides the latency of loading a column of a from any cache level.
  const bool packs_a = (kTilePacks < 4 || exceeds_cache) && a.row_stride == 1 && n > 2 * kWidth &&
                       k * a.col_stride > kL1Elements && a.col_stride > 1;
  if (!packs_a && !packs_b && n % kLanes<T> == 0 && k <= kBlockDepth) {
    multiply_block<T>(problem, {nullptr, n, nullptr}, [](Index, T*) {});
    return;
  }

  const Index depth = k <= kBlockDepth ? k : ceil_div(k, ceil_div(k, kBlockDepth));
  const Index max_cols =
      kBlockBytes / static_cast<Index>(sizeof(T)) / std::max<Index>(depth, 64) / kWidth * kWidth;
  const Index block_cols = ceil_div(ceil_div(n, ceil_div(n, max_cols)), kWidth) * kWidth;
  const Index panel_elements = (packs_b ? block_cols : kWidth) * depth;
  const detail::Scratch<T> scratch(panel_elements + (packs_a ? kBlockRows * depth : 0));
  const Index slices = k <= depth ? 1 : ceil_div(k, depth);
  const Index blocks = slices * ceil_div(n, block_cols);
  const auto get_block = [&](Index index) {
    if (index == blocks) return Gemm<T>{};
    const Index col = index / slices * block_cols;
    const Index done = index % slices * depth;
    Gemm<T> block = slice_gemm(problem, 0, problem.m, col, std::min(block_cols, problem.n - col));
    block.k = std::min(depth, problem.k - done);
    block.a = block.a.from(0, done);
    block.b = block.b.from(done, 0);
    if (done > 0) block.addend = block.c;
    return block;
  };
  for (Index index = 0; index < blocks; ++index) {
    const Gemm<T> block = get_block(index);
    const Index unpadded = block.n % kLanes<T> == 0 ? block.n : block.n / kWidth * kWidth;
    const Packed<T> packed = {scratch.data(), packs_b ? 0 : unpadded,
                              packs_a ? scratch.data() + panel_elements : nullptr};
    if (packed.first_col < block.n)
      pack_panels(scratch.data(), block.b.from(0, packed.first_col), block.k,
                  block.n - packed.first_col);
    if (bytes <= kBlockBytes) multiply_block(block, packed, [](Index, T*) {});
    else multiply_block_prefetching(block, packed, get_block(index + 1), exceeds_cache);
  }
}

// The cost of transposing an operand, in GEMM rows.
constexpr Index kTransposeCost = 6;

// True if a has few rows and the columns of b are contiguous, as in a linear layer with a small
// batch.
template <class T>
bool should_transpose_gemm(const Gemm<T>& problem) {
  const auto& [m, n, k, a, b, c, addend, scale] = problem;
  const Index unused_lanes = round_up_to_lanes<T>(m) - m;
  return b.col_stride != 1 && b.row_stride == 1 && a.col_stride == 1 && m <= kTileCols<T> &&
         (addend.data == nullptr || addend.row_stride == 0) &&
         unused_lanes * n * k + kTransposeCost * m * (k + n) < kTransposeCost * n * k * 3 / 4;
}

// Computes C^T = B^T A^T, which transposes a and c instead of b. The result is bitwise identical.
template <class T>
void gemm_transposed(const Gemm<T>& problem) {
  constexpr Index kMaxCols = 256;
  const Index stride = round_up_to_lanes<T>(problem.m);
  const detail::Scratch<T> scratch(stride * (problem.k + kMaxCols));
  const Matrix<T> a = {scratch.data(), stride, 1};
  const Matrix<T> c = a.from(problem.k, 0);
  for (Index row = 0; row < problem.k && stride > problem.m; ++row)
    Pack<T>().store(&a(row, stride - kLanes<T>));
  transpose(a, problem.a.transposed(), problem.k, problem.m);
  for (Index col = 0; col < problem.n; col += kMaxCols) {
    const Gemm<T> part =
        slice_gemm(problem, 0, problem.m, col, std::min(kMaxCols, problem.n - col));
    gemm_tiled<T>(
        {part.n, stride, part.k, part.b.transposed(), a, c, part.addend.transposed(), part.scale});
    transpose<T>(part.c, c.transposed(), part.m, part.n);
  }
}

// Runs `multiply_slice` on slices of the inner dimension, and adds their products in float64. In
// one running sum, the rounding error would grow with k.
template <class T>
HWY_NOINLINE void multiply_in_slices(const Gemm<T>& problem, Index depth,
                                     void (*multiply_slice)(const Gemm<T>&)) {
  const auto& [m, n, k, a, b, c, addend, scale] = problem;
  const detail::Scratch<T> product(m * n);
  const detail::Scratch<double> totals(m * n);
  std::fill_n(totals.data(), m * n, 0.0);
  for (Index done = 0; done < k; done += depth) {
    multiply_slice({m,
                    n,
                    std::min(depth, k - done),
                    a.from(0, done),
                    b.from(done, 0),
                    {product.data(), n, 1}});
    for (Index i = 0; i < m * n; ++i) totals[i] += product[i];
  }
  for (Index row = 0; row < m; ++row) {
    for (Index col = 0; col < n; ++col)
      c(row, col) = static_cast<T>(scale * totals[row * n + col] +
                                   (addend.data != nullptr ? addend(row, col) : 0));
  }
}

template <class T>
void gemm_tiled_or_transposed(const Gemm<T>& problem) {
  if (problem.k > kMaxUnslicedDepth)
    return multiply_in_slices(problem, 16 * kBlockDepth, gemm_tiled_or_transposed<T>);
  if (should_transpose_gemm(problem)) gemm_transposed(problem);
  else gemm_tiled(problem);
}

// Dot-product kernel, vectorized along k. The rows of a and the columns of b must be contiguous.
template <class T, int Rows, int Cols>
HWY_INLINE void multiply_dots(const Gemm<T>& problem, Index row, Index col) {
  const auto& [m, n, k, a, b, c, addend, scale] = problem;
  const Matrix<const T> left = a.from(row, 0);
  const Matrix<const T> right = b.from(0, col);
  Pack<T> sums[Rows][Cols];
  const auto add_terms = [&](auto at) ROTE_INLINE_LAMBDA {
    Pack<T> values[Rows];
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) values[i] = at.load(left.data + i * left.row_stride);
#pragma GCC unroll 8
    for (int j = 0; j < Cols; ++j) {
      const Pack<T> factors = at.load(right.data + j * right.col_stride);
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) sums[i][j] = fma(values[i], factors, sums[i][j]);
    }
  };
  Index done = 0;
  for (; done + kLanes<T> <= k; done += kLanes<T>) add_terms(PackOffset<T, true>{done});
  if (done < k) add_terms(PackOffset<T, false>{done, k - done});
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Cols; ++j)
      c(row + i, col + j) =
          scale * sums[i][j].sum() + (addend.data != nullptr ? addend(row + i, col + j) : 0);
  }
}

template <class T, int Cols, int MaxRows>
HWY_INLINE void multiply_dot_columns(const Gemm<T>& problem, Index col, Index row = 0) {
  for (; row + MaxRows <= problem.m; row += MaxRows)
    multiply_dots<T, MaxRows, Cols>(problem, row, col);
  if constexpr (MaxRows > 1) multiply_dot_columns<T, Cols, MaxRows / 2>(problem, col, row);
}

template <class T>
void gemm_dot_products(const Gemm<T>& original) {
  constexpr int kCols = 6;
  // Each lane is one running sum.
  constexpr Index kMaxDepth = kBlockDepth * kLanes<T>;
  if (original.k > kMaxDepth) {
    for (Index col = 0; col < original.n; col += kCols)
      multiply_in_slices(
          slice_gemm(original, 0, original.m, col, std::min<Index>(kCols, original.n - col)),
          kMaxDepth, gemm_dot_products<T>);
    return;
  }
  const Gemm<T> problem = original;
  Index col = 0;
  for (; col + kCols <= problem.n; col += kCols)
    multiply_dot_columns<T, kCols, kTilePacks>(problem, col);
  for (; col < problem.n; ++col) multiply_dot_columns<T, 1, kTilePacks>(problem, col);
}

// Transposing b costs about as much as ten GEMM rows, and a horizontal sum as much as six packs of
// terms. Computing C^T = B^T A^T avoids both, and is fastest when m equals the tile width.
template <class T>
bool should_use_dot_products(const Gemm<T>& problem) {
  if (problem.m == kTileCols<T> && should_transpose_gemm(problem)) return false;
  return problem.a.col_stride == 1 && problem.b.row_stride == 1 && problem.k >= 2 * kLanes<T> &&
         problem.m <= std::clamp<Index>(10 * problem.k / (6 * kLanes<T>), 3, 32);
}

// Returns the equivalent GEMM in which c is row-major, and a row vector if it is a vector.
template <class T>
HWY_INLINE Gemm<T> to_row_major(const Gemm<T>& p) {
  if (p.c.row_stride != 1 || (p.c.col_stride == 1 && p.n > 1)) return p;
  return {
      p.n,    p.m, p.k, p.b.transposed(), p.a.transposed(), p.c.transposed(), p.addend.transposed(),
      p.scale};
}

template <class T>
void multiply(const Gemm<T>& original) {
  if (original.m == 0 || original.n == 0) return;
  const Gemm<T> problem = to_row_major(original);
  if (should_use_dot_products(problem)) gemm_dot_products(problem);
  else gemm_tiled_or_transposed(problem);
}

// Each thread gets one block of c. A tall GEMM is split by rows, like the neighboring ops, so that
// rows stay in one core's cache. Otherwise the blocks are as square as possible, which minimizes
// memory reads.
template <class T>
Index choose_row_splits(const Gemm<T>& problem, Index threads) {
  if (problem.a.col_stride == 1 && problem.m >= 256 * threads) return threads;
  const auto half_perimeter = [&](Index row_splits) {
    return problem.m / row_splits + problem.n * row_splits / threads;
  };
  Index best = 1;
  for (Index row_splits = 2; row_splits <= threads; ++row_splits) {
    if (threads % row_splits == 0 && half_perimeter(row_splits) < half_perimeter(best))
      best = row_splits;
  }
  return best;
}

template <class T>
void multiply_in_parallel(const Gemm<T>& original) {
  static constinit Cost cost("gemm", dtype_of<T>());
  const Gemm<T> problem = to_row_major(original);
  const Index threads = get_available_threads();
  const Index row_splits = choose_row_splits(problem, threads);
  const Index col_splits = threads / row_splits;
  const Index rows = ceil_div(problem.m, row_splits);
  const Index cols = round_up_to_lanes<T>(ceil_div(problem.n, col_splits));
  const auto run =
      should_use_dot_products(problem) ? gemm_dot_products<T> : gemm_tiled_or_transposed<T>;
  parallel_for(cost, threads,
               gemm_units(std::max<Index>(rows, 4), std::min(cols, problem.n), problem.k),
               [&](Index begin, Index end) {
                 if (end - begin == threads) {
                   run(problem);
                   return;
                 }
                 for (Index part = begin; part < end; ++part) {
                   const Index row = part / col_splits * rows;
                   const Index col = part % col_splits * cols;
                   if (row < problem.m && col < problem.n)
                     run(slice_gemm(problem, row, std::min(rows, problem.m - row), col,
                                    std::min(cols, problem.n - col)));
                 }
               });
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {
namespace {

template <class T>
const auto kSerial = ROTE_BEST_TARGET(multiply<T>);
template <class T>
const auto kParallel = ROTE_BEST_TARGET(multiply_in_parallel<T>);

template <class T>
void dispatch_by_size(const Gemm<T>& problem) {
  (gemm_units(problem.m, problem.n, problem.k) < 2 * Cost::kAlwaysSerial ? kSerial<T>
                                                                         : kParallel<T>)(problem);
}

}  // namespace

void gemm(const Gemm<float>& problem) { kSerial<float>(problem); }

void gemm(const Gemm<double>& problem) { kSerial<double>(problem); }

void parallel_gemm(const Gemm<float>& problem) { dispatch_by_size(problem); }

void parallel_gemm(const Gemm<double>& problem) { dispatch_by_size(problem); }

}  // namespace rote::cpu
#endif
