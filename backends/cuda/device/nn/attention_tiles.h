// Products of tiles in shared memory. A thread holds `Rows` consecutive rows and 4 consecutive
// columns of each result, so 16 neighbouring threads share a row.
#pragma once

#include "backends/cuda/device/nn/attention_arguments.h"
#include "backends/cuda/device/operands.h"

namespace rote::gpu {

/// Arrays are in T. With `IsAligned`, their rows consist of aligned vectors of 4 elements.
template <class T, int Rows, bool IsAligned>
class Tiles {
 public:
  using C = Opmath<T>;
  using Quad = Vector<C, 4>;
  using Part = Quad[Rows];
  static constexpr int kRowThreads = kAttentionTile / 4;
  static constexpr int kRows = kAttentionRowGroups * Rows;

  /// Threads whose rows all lie past `row_count` skip the arithmetic.
  explicit Tiles(int row_count) : has_rows_(get_first_row() < row_count) {}

  static int get_first_row() { return thread_index() / kRowThreads * Rows; }
  static int get_first_column() { return thread_index() % kRowThreads * 4; }

  /// `part` = left * transposed right, over `depth` columns. `locate_left(row)` and
  /// `locate_right(row)` give the start of each row of the tiles, or null past the last.
  template <class Left, class Right>
  void multiply_transposed(Part& part, int depth, const Left& locate_left,
                           const Right& locate_right) const {
    ROTE_UNROLL
    for (int i = 0; i < Rows; ++i) part[i] = {};
    for (int first = 0; first < depth; first += kAttentionTile) {
      const auto left = fetch<Rows>(locate_left, first, depth);
      const auto right = fetch<kRightRows>(locate_right, first, depth);
      sync_block();
      share<false>(left);
      share<true>(right);
      sync_block();
      if (!has_rows_) continue;
      const int remaining = depth - first < kAttentionTile ? depth - first : kAttentionTile;
      for (int quad = 0; 4 * quad < remaining; quad += 2) {
        add_dot_products(part, quad);
        add_dot_products(part, quad + 1);
      }
    }
  }

  /// `sums[c]` += `weights` * right, for the right's columns from `first_column` + c * tile.
  template <int Chunks, class Right>
  void accumulate(Part (&sums)[Chunks], const Part& weights, int first_column, int width,
                  const Right& locate_right) const {
    ROTE_UNROLL
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      if (first_column + chunk * kAttentionTile >= width) break;
      const auto right =
          fetch<kRightRows>(locate_right, first_column + chunk * kAttentionTile, width);
      sync_block();
      ROTE_UNROLL
      for (int i = 0; i < Rows; ++i) {
        if (chunk == 0) at_left(get_first_row() + i, get_first_column() / 4) = weights[i];
      }
      share<true>(right);
      sync_block();
      if (!has_rows_) continue;
      for (int quad = 0; quad < kRowThreads; quad += 2) {
        add_scaled_rows(sums[chunk], quad);
        add_scaled_rows(sums[chunk], quad + 1);
      }
    }
  }

  /// Writes row `i` of this thread's `sums`, times `factor`.
  template <int Chunks, class Out>
  static void store(Out* row, const Part (&sums)[Chunks], int i, C factor, int first_column,
                    int width) {
    ROTE_UNROLL
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      const int column = first_column + chunk * kAttentionTile + get_first_column();
      ROTE_UNROLL
      for (int j = 0; j < 4; ++j) {
        if (column + j < width) row[column + j] = cast<Out>(sums[chunk][i][j] * factor);
      }
    }
  }

 private:
  static constexpr int kRightRows = kAttentionTile / kAttentionRowGroups;

  template <int Count>
  struct Fetched {
    Vector<T, 4> quads[Count];
  };

  static Quad* get_memory() {
    ROTE_SHARED Quad memory[(kRows + kAttentionTile) * kRowThreads];
    return memory;
  }
  static Quad& at_left(int row, int quad) { return get_memory()[row * kRowThreads + quad]; }
  // Permuted, so that neighbouring threads reach different banks along a row and down a column.
  static Quad& at_right(int row, int quad) { return at_left(kRows + row, quad ^ (row / 4 & 7)); }

  template <int Count, class Locate>
  static Fetched<Count> fetch(const Locate& locate, int first_column, int width) {
    const int column = first_column + get_first_column();
    Fetched<Count> fetched = {};
    ROTE_UNROLL
    for (int i = 0; i < Count; ++i) {
      const T* row = locate(thread_index() / kRowThreads + i * kAttentionRowGroups);
      if constexpr (IsAligned) {
        if (row != nullptr && column < width)
          fetched.quads[i] = *reinterpret_cast<const Vector<T, 4>*>(row + column);
      } else {
        ROTE_UNROLL
        for (int j = 0; j < 4; ++j) {
          if (row != nullptr && column + j < width) fetched.quads[i].lanes[j] = row[column + j];
        }
      }
    }
    return fetched;
  }

  template <bool IsRight, int Count>
  static void share(const Fetched<Count>& fetched) {
    ROTE_UNROLL
    for (int i = 0; i < Count; ++i) {
      const int row = thread_index() / kRowThreads + i * kAttentionRowGroups;
      const int quad = get_first_column() / 4;
      const auto& values = fetched.quads[i];
      (IsRight ? at_right(row, quad) : at_left(row, quad)) =
          Quad{cast<C>(values[0]), cast<C>(values[1]), cast<C>(values[2]), cast<C>(values[3])};
    }
  }

  static void add_dot_products(Part& part, int quad) {
    Quad right[4];
    ROTE_UNROLL
    for (int j = 0; j < 4; ++j) right[j] = at_right(get_first_column() + j, quad);
    ROTE_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Quad left = at_left(get_first_row() + i, quad);
      ROTE_UNROLL
      for (int k = 0; k < 16; ++k)
        part[i].lanes[k % 4] = ::fma(left[k / 4], right[k % 4][k / 4], part[i][k % 4]);
    }
  }

  static void add_scaled_rows(Part& part, int quad) {
    Quad right[4];
    ROTE_UNROLL
    for (int k = 0; k < 4; ++k) right[k] = at_right(4 * quad + k, get_first_column() / 4);
    ROTE_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Quad left = at_left(get_first_row() + i, quad);
      ROTE_UNROLL
      for (int k = 0; k < 16; ++k)
        part[i].lanes[k % 4] = ::fma(left[k / 4], right[k / 4][k % 4], part[i][k % 4]);
    }
  }

  bool has_rows_;
};

}  // namespace rote::gpu
