// The parameters of the attention kernels.
#pragma once

namespace rote::gpu {

inline constexpr int kAttentionTile = 64;       ///< The side of a tile of keys or of columns.
inline constexpr int kAttentionRowGroups = 16;  ///< Groups of threads that divide a tile's rows.

/// The strides of a [batch, heads, length, width] array whose rows are contiguous.
struct HeadStrides {
  long batch;
  long head;
  long row;
};

struct AttentionShape {
  int batch;
  int key_heads;
  int queries;
  int keys;
  int width;
  int value_width;
  int row_tiles;
  int column_tiles;
  int splits;      ///< Blocks that divide the keys of one tile of the forward pass.
  int split_keys;  ///< A multiple of the tile.
  bool is_causal;
  float dropout_p;
  double dropout_scale;
  double scale;
  long mask_strides[4];
  HeadStrides query, key, value, out, grad, grad_query, grad_key, grad_value;
};

struct AttentionArgs {
  const void* query;
  const void* key;
  const void* value;
  const void* mask;
  const long* seed;
  void* out;
  void* log_sums;
  /// Forward, [rows, splits, value width + 2]: each split's unnormalized result, maximum and sum.
  /// Backward, [rows, 2]: the sum of grad * out, and the factor that normalizes the weights.
  void* scratch;
  const void* grad;
  void* grad_query;
  void* grad_key;
  void* grad_value;
  void* grad_scores;
};

}  // namespace rote::gpu
