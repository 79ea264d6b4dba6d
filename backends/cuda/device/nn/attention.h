// Flash attention without tensor cores, for any dtype, width and mask. Scores exist one tile at a
// time, and the gradients compute them again. A "row" is one query of one head: the rows of the
// `Group` query heads that share a key head are interleaved, so a tile of keys is loaded once for
// all.
#pragma once

#include "backends/common/dropout.h"
#include "backends/cuda/device/nn/attention_tiles.h"
#include "backends/cuda/device/rows.h"

namespace rote::gpu {

/// One key head of one sample. `Mask` is the mask's element type, or void.
template <class T, class Mask, int Group, bool Drops>
class KeyHead {
 public:
  using Element = T;
  using C = Opmath<T>;
  static constexpr int kGroup = Group;

  KeyHead(const AttentionShape& shape, const AttentionArgs& args, int index)
      : shape_(shape),
        args_(args),
        sample_(index / shape.key_heads),
        head_(index % shape.key_heads) {}

  int count_rows() const { return shape_.queries * Group; }
  /// How many keys the rows before `end` see.
  int count_visible_keys(int end) const {
    const int queries = (end + Group - 1) / Group;
    return shape_.is_causal && queries < shape_.keys ? queries : shape_.keys;
  }
  /// The row's index in a contiguous [batch, heads, queries].
  long get_flat_index(unsigned row) const {
    return ((static_cast<long>(sample_) * shape_.key_heads + head_) * Group + row % Group) *
               shape_.queries +
           row / Group;
  }

  /// These two functions return null past the end.
  T* locate_row(const void* array, const HeadStrides& strides, int row) const {
    return row < count_rows() ? locate(array, strides, head_ * Group + unsigned(row) % Group,
                                       unsigned(row) / Group)
                              : nullptr;
  }
  T* locate_key(const void* array, const HeadStrides& strides, int key) const {
    return key < shape_.keys ? locate(array, strides, head_, key) : nullptr;
  }

  /// Minus infinity if the row does not see the key.
  C get_score(C product, int row, int key) const {
    const int query = unsigned(row) / Group;
    if (row >= count_rows() || key >= shape_.keys || (shape_.is_causal && key > query))
      return -infinity<C>();
    const C score = product * static_cast<C>(shape_.scale);
    if constexpr (kSame<Mask, void>) {
      return score;
    } else {
      const long* strides = shape_.mask_strides;
      const Mask mask = static_cast<const Mask*>(
          args_.mask)[sample_ * strides[0] + (head_ * Group + unsigned(row) % Group) * strides[1] +
                      query * strides[2] + key * strides[3]];
      if constexpr (kSame<Mask, bool>) return mask ? score : -infinity<C>();
      else return score + cast<C>(mask);
    }
  }

  /// The dropout factors for the weights of 4 keys from `first_key`, which is a multiple of 4.
  Vector<C, 4> get_dropout_factors(int row, int first_key) const {
    Vector<C, 4> factors = {1, 1, 1, 1};
    if constexpr (Drops) {
      const distributions::Keep keep = {{static_cast<unsigned long>(*args_.seed), 0},
                                        shape_.dropout_p};
      const auto bits = keep.stream.block(
          distributions::get_score_block(get_flat_index(row), shape_.keys, first_key / 4));
      ROTE_UNROLL
      for (int j = 0; j < 4; ++j)
        factors.lanes[j] = keep.is_kept(bits, j) ? static_cast<C>(shape_.dropout_scale) : 0;
    }
    return factors;
  }

 private:
  T* locate(const void* array, const HeadStrides& strides, int head, int row) const {
    return static_cast<T*>(const_cast<void*>(array)) + sample_ * strides.batch +
           head * strides.head + row * strides.row;
  }

  const AttentionShape& shape_;
  const AttentionArgs& args_;
  int sample_;
  int head_;
};

/// The work of one block, which has `Chunks` tiles of a result's columns.
template <class Head, int Rows, int Chunks, bool IsAligned>
struct AttentionBlock {
  using Shape = AttentionShape;
  using Args = AttentionArgs;
  using T = typename Head::Element;
  using C = Opmath<T>;
  using Products = Tiles<T, Rows, IsAligned>;
  using Part = typename Products::Part;
  static constexpr int kRowThreads = Products::kRowThreads;
  static constexpr int kThreadRows = Rows;
  static constexpr int kChunks = Chunks;

  /// With the 128 registers that two blocks allow, most variants spill.
  static constexpr int kMinResidentBlocks = 1;

  /// Under a causal mask the tiles with the most work should start first.
  AttentionBlock(const Shape& shape, const Args& args, bool is_descending)
      : head(shape, args, block_index() % (shape.batch * shape.key_heads)) {
    unsigned rest = block_index() / (shape.batch * shape.key_heads);
    split = rest % shape.splits;
    rest /= shape.splits;
    first_column = rest % shape.column_tiles * Chunks * kAttentionTile;
    rest /= shape.column_tiles;
    tile_start = (is_descending ? shape.row_tiles - 1 - rest : rest) * Products::kRows;
  }

  auto get_rows(const void* array, const HeadStrides& strides, int first) const {
    return [=, this, &strides](int i) { return head.locate_row(array, strides, first + i); };
  }
  auto get_keys(const void* array, const HeadStrides& strides, int first) const {
    return [=, this, &strides](int i) { return head.locate_key(array, strides, first + i); };
  }
  /// Whether this thread writes the per-row values.
  bool is_row_leader() const { return first_column + Products::get_first_column() == 0; }

  Head head;
  int split;
  int first_column;
  int tile_start;
};

template <class C>
C get_log_sum(C maximum, C sum) {
  return sum == 0 ? infinity<C>() : maximum + ::log(sum);
}

template <class C>
C invert_or_zero(C sum) {
  return sum == 0 ? 0 : 1 / sum;
}

template <class Block>
struct Attention {
  using Shape = AttentionShape;
  using Args = AttentionArgs;
  using C = typename Block::C;
  using Products = typename Block::Products;
  static constexpr int kRows = Block::kThreadRows;
  static constexpr int kMinResidentBlocks = Block::kMinResidentBlocks;

  static void run(const Shape& shape, const Args& args) {
    const Block block(shape, args, true);
    const auto& head = block.head;
    const Products products(head.count_rows() - block.tile_start);
    const int first_row = block.tile_start + Products::get_first_row();
    typename Block::Part sums[Block::kChunks] = {};
    C maxima[kRows], totals[kRows] = {};
    ROTE_UNROLL
    for (int i = 0; i < kRows; ++i) maxima[i] = -infinity<C>();

    const int begin = block.split * shape.split_keys;
    const int end = head.count_visible_keys(block.tile_start + Products::kRows);
    for (int tile = begin; tile < end && tile - begin < shape.split_keys; tile += kAttentionTile) {
      typename Block::Part weights;
      products.multiply_transposed(weights, shape.width,
                                   block.get_rows(args.query, shape.query, block.tile_start),
                                   block.get_keys(args.key, shape.key, tile));
      const int first_key = tile + Products::get_first_column();
      ROTE_UNROLL
      for (int i = 0; i < kRows; ++i) {
        C maximum = maxima[i];
        ROTE_UNROLL
        for (int j = 0; j < 4; ++j) {
          weights[i].lanes[j] = head.get_score(weights[i][j], first_row + i, first_key + j);
          maximum = ::fmax(maximum, weights[i][j]);
        }
        maximum = max_group<Block::kRowThreads>(maximum);
        const C shift = get_softmax_shift(maximum);
        const C decay = ::exp(maxima[i] - shift);
        maxima[i] = maximum;
        totals[i] *= decay;
        const auto factors = head.get_dropout_factors(first_row + i, first_key);
        ROTE_UNROLL
        for (int j = 0; j < 4; ++j) {
          const C weight = ::exp(weights[i][j] - shift);
          totals[i] += weight;
          weights[i].lanes[j] = weight * factors[j];
          ROTE_UNROLL
          for (int chunk = 0; chunk < Block::kChunks; ++chunk) sums[chunk][i].lanes[j] *= decay;
        }
      }
      products.accumulate(sums, weights, block.first_column, shape.value_width,
                          block.get_keys(args.value, shape.value, tile));
    }

    ROTE_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const C total = sum_group<Block::kRowThreads>(totals[i]);
      if (first_row + i >= head.count_rows()) continue;
      const long index = head.get_flat_index(first_row + i);
      if (shape.splits == 1) {
        Products::store(head.locate_row(args.out, shape.out, first_row + i), sums, i,
                        invert_or_zero(total), block.first_column, shape.value_width);
        if (block.is_row_leader())
          static_cast<C*>(args.log_sums)[index] = get_log_sum(maxima[i], total);
        continue;
      }
      C* partial = static_cast<C*>(args.scratch) +
                   (index * shape.splits + block.split) * (shape.value_width + 2);
      Products::store(partial, sums, i, 1, block.first_column, shape.value_width);
      if (block.is_row_leader())
        partial[shape.value_width] = maxima[i], partial[shape.value_width + 1] = total;
    }
  }
};

/// Combines the splits of the keys, with a warp for each row.
template <class Head>
struct AttentionMerge {
  using Shape = AttentionShape;
  using Args = AttentionArgs;
  using C = typename Head::C;

  static void run(const Shape& shape, const Args& args) {
    const long rows = static_cast<long>(shape.queries) * Head::kGroup;
    for_each_item_by_warp(rows * shape.batch * shape.key_heads, [&](long item, int lane) {
      const Head head(shape, args, item / rows);
      const long index = head.get_flat_index(item % rows);
      const int width = shape.value_width;
      const C* partials = static_cast<const C*>(args.scratch) + index * shape.splits * (width + 2);
      // There are at most as many splits as lanes.
      const bool has_split = lane < shape.splits;
      const C own_maximum = has_split ? partials[lane * (width + 2) + width] : -infinity<C>();
      const C maximum = max_group<kWarp>(own_maximum);
      const C shift = get_softmax_shift(maximum);
      const C total = sum_group<kWarp>(
          has_split ? partials[lane * (width + 2) + width + 1] * ::exp(own_maximum - shift) : 0);
      if (lane == 0) static_cast<C*>(args.log_sums)[index] = get_log_sum(maximum, total);
      for (int column = lane; column < width; column += kWarp) {
        C sum = 0;
        for (int split = 0; split < shape.splits; ++split) {
          const C* partial = partials + split * (width + 2);
          sum = ::fma(partial[column], ::exp(partial[width] - shift), sum);
        }
        head.locate_row(args.out, shape.out, item % rows)[column] =
            cast<typename Head::Element>(sum * invert_or_zero(total));
      }
    });
  }
};

/// The query's gradient. Also fills `scratch`. The weights are normalized again, since a mask's
/// large values can have rounded the sum away from `log_sums`.
template <class Block>
struct AttentionQueryGradient {
  using Shape = AttentionShape;
  using Args = AttentionArgs;
  using C = typename Block::C;
  using Products = typename Block::Products;
  static constexpr int kRows = Block::kThreadRows;
  static constexpr int kMinResidentBlocks = Block::kMinResidentBlocks;

  static void run(const Shape& shape, const Args& args) {
    const Block block(shape, args, true);
    const auto& head = block.head;
    const Products products(head.count_rows() - block.tile_start);
    const int first_row = block.tile_start + Products::get_first_row();
    typename Block::Part sums[Block::kChunks] = {};
    C log_sums[kRows], expectations[kRows], totals[kRows] = {};
    ROTE_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const auto* grad = head.locate_row(args.grad, shape.grad, first_row + i);
      const auto* out = head.locate_row(args.out, shape.out, first_row + i);
      const bool is_inside = first_row + i < head.count_rows();
      C sum = 0;
      for (int column = Products::get_first_column() / 4; is_inside && column < shape.value_width;
           column += Block::kRowThreads)
        sum = ::fma(cast<C>(grad[column]), cast<C>(out[column]), sum);
      expectations[i] = sum_group<Block::kRowThreads>(sum);
      log_sums[i] =
          is_inside ? static_cast<const C*>(args.log_sums)[head.get_flat_index(first_row + i)] : 0;
    }

    const int end = head.count_visible_keys(block.tile_start + Products::kRows);
    for (int tile = 0; tile < end; tile += kAttentionTile) {
      const auto keys = block.get_keys(args.key, shape.key, tile);
      typename Block::Part scores, grads;
      products.multiply_transposed(scores, shape.width,
                                   block.get_rows(args.query, shape.query, block.tile_start), keys);
      products.multiply_transposed(grads, shape.value_width,
                                   block.get_rows(args.grad, shape.grad, block.tile_start),
                                   block.get_keys(args.value, shape.value, tile));
      const int first_key = tile + Products::get_first_column();
      ROTE_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const auto factors = head.get_dropout_factors(first_row + i, first_key);
        ROTE_UNROLL
        for (int j = 0; j < 4; ++j) {
          const C weight =
              ::exp(head.get_score(scores[i][j], first_row + i, first_key + j) - log_sums[i]);
          totals[i] += weight;
          grads[i].lanes[j] = weight * ::fma(grads[i][j], factors[j], -expectations[i]);
        }
      }
      products.accumulate(sums, grads, block.first_column, shape.width, keys);
    }

    ROTE_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const C factor = invert_or_zero(sum_group<Block::kRowThreads>(totals[i]));
      if (first_row + i >= head.count_rows()) continue;
      Products::store(head.locate_row(args.grad_query, shape.grad_query, first_row + i), sums, i,
                      factor * static_cast<C>(shape.scale), block.first_column, shape.width);
      C* terms = static_cast<C*>(args.scratch) + 2 * head.get_flat_index(first_row + i);
      if (block.is_row_leader()) terms[0] = expectations[i], terms[1] = factor;
    }
  }
};

/// The gradients of key, value and scores. Here a tile's rows are keys, and its columns are rows.
template <class Block>
struct AttentionKeyGradient {
  using Shape = AttentionShape;
  using Args = AttentionArgs;
  using C = typename Block::C;
  using Products = typename Block::Products;
  static constexpr int kKeys = Block::kThreadRows;
  static constexpr int kMinResidentBlocks = Block::kMinResidentBlocks;

  static void run(const Shape& shape, const Args& args) {
    const Block block(shape, args, false);
    const auto& head = block.head;
    const Products products(shape.keys - block.tile_start);
    const int first_key = block.tile_start + Products::get_first_row();
    typename Block::Part key_sums[Block::kChunks] = {}, value_sums[Block::kChunks] = {};
    const long begin = shape.is_causal && args.grad_scores == nullptr
                           ? static_cast<long>(block.tile_start) * head.kGroup
                           : 0;
    for (long start = begin; start < head.count_rows(); start += kAttentionTile) {
      const auto tile = static_cast<int>(start);
      const auto queries = block.get_rows(args.query, shape.query, tile);
      const auto output_grads = block.get_rows(args.grad, shape.grad, tile);
      typename Block::Part weights, grads;
      products.multiply_transposed(weights, shape.width,
                                   block.get_keys(args.key, shape.key, block.tile_start), queries);
      products.multiply_transposed(grads, shape.value_width,
                                   block.get_keys(args.value, shape.value, block.tile_start),
                                   output_grads);
      ROTE_UNROLL
      for (int j = 0; j < 4; ++j) {
        const int row = tile + Products::get_first_column() + j;
        const long index = head.get_flat_index(row < head.count_rows() ? row : 0);
        const C log_sum = static_cast<const C*>(args.log_sums)[index];
        const auto terms = static_cast<const Vector<C, 2>*>(args.scratch)[index];
        const auto factors = head.get_dropout_factors(row, first_key / 4 * 4);
        ROTE_UNROLL
        for (int i = 0; i < kKeys; ++i) {
          const C factor = kKeys == 2 && first_key % 4 != 0 ? factors[i % 2 + 2] : factors[i];
          const C score = head.get_score(weights[i][j], row, first_key + i);
          const bool is_seen = score != -infinity<C>();
          const C weight = is_seen ? ::exp(score - log_sum) * terms[1] : 0;
          weights[i].lanes[j] = weight * factor;
          grads[i].lanes[j] = is_seen ? weight * ::fma(grads[i][j], factor, -terms[0]) : 0;
          if (args.grad_scores != nullptr && block.first_column == 0 && row < head.count_rows() &&
              first_key + i < shape.keys)
            static_cast<C*>(args.grad_scores)[index * shape.keys + first_key + i] = grads[i][j];
        }
      }
      products.accumulate(value_sums, weights, block.first_column, shape.value_width, output_grads);
      products.accumulate(key_sums, grads, block.first_column, shape.width, queries);
    }

    ROTE_UNROLL
    for (int i = 0; i < kKeys; ++i) {
      if (first_key + i >= shape.keys) continue;
      Products::store(head.locate_key(args.grad_key, shape.grad_key, first_key + i), key_sums, i,
                      static_cast<C>(shape.scale), block.first_column, shape.width);
      Products::store(head.locate_key(args.grad_value, shape.grad_value, first_key + i), value_sums,
                      i, 1, block.first_column, shape.value_width);
    }
  }
};

}  // namespace rote::gpu
