// The free functions that are not methods too, listed like those in methods.h. An optional tensor
// is left out by passing `{}`.
//
//   ROTE_PLAIN     f(...)
//   ROTE_FUNCTION  also f_out(out, ...)

// NOLINTBEGIN(misc-definitions-in-headers)
// clang-format off
ROTE_SECTION("Factories")
ROTE_PLAIN(Tensor, empty, "An uninitialized tensor.", (IntArrayRef sizes, const TensorOptions& options = {}), (sizes, options))
ROTE_PLAIN(Tensor, zeros, "A tensor of zeros.", (IntArrayRef sizes, const TensorOptions& options = {}), (sizes, options))
ROTE_PLAIN(Tensor, ones, "A tensor of ones.", (IntArrayRef sizes, const TensorOptions& options = {}), (sizes, options))
ROTE_PLAIN(Tensor, full, "A tensor filled with value; the default dtype is bool, int64 or float32.", (IntArrayRef sizes, const Scalar& value, const TensorOptions& options = {}), (sizes, value, options))
ROTE_PLAIN(Tensor, empty_like, "An uninitialized tensor with the shape and options of `like`.", (const Tensor& like, const TensorOptions& options = {}), (like, options))
ROTE_PLAIN(Tensor, zeros_like, "Zeros with the shape and options of `like`.", (const Tensor& like, const TensorOptions& options = {}), (like, options))
ROTE_PLAIN(Tensor, ones_like, "Ones with the shape and options of `like`.", (const Tensor& like, const TensorOptions& options = {}), (like, options))
ROTE_PLAIN(Tensor, full_like, "A tensor filled with value, with the shape and options of `like`.", (const Tensor& like, const Scalar& value, const TensorOptions& options = {}), (like, value, options))
ROTE_PLAIN(Tensor, arange, "The values in [0, end) with step 1.", (const Scalar& end, const TensorOptions& options = {}), (end, options))
ROTE_PLAIN(Tensor, arange, "The values in [start, end) with step 1.", (const Scalar& start, const Scalar& end, const TensorOptions& options = {}), (start, end, options))
ROTE_PLAIN(Tensor, arange, "The values start + i * step, excluding end.", (const Scalar& start, const Scalar& end, const Scalar& step, const TensorOptions& options = {}), (start, end, step, options))
ROTE_PLAIN(Tensor, linspace, "Evenly spaced values, including start and end.", (const Scalar& start, const Scalar& end, int64_t steps, const TensorOptions& options = {}), (start, end, steps, options))
ROTE_PLAIN(Tensor, eye, "The identity matrix.", (int64_t n, const TensorOptions& options = {}), (n, options))
ROTE_PLAIN(Tensor, eye, "An n by m matrix with ones on the diagonal.", (int64_t n, int64_t m, const TensorOptions& options = {}), (n, m, options))
ROTE_PLAIN(Tensor, rand, "Uniform random values in [0, 1).", (IntArrayRef sizes, const TensorOptions& options = {}), (sizes, options))
ROTE_PLAIN(Tensor, randn, "Standard normal random values.", (IntArrayRef sizes, const TensorOptions& options = {}), (sizes, options))
ROTE_PLAIN(Tensor, rand_like, "Uniform random values in [0, 1), shaped like `like`.", (const Tensor& like, const TensorOptions& options = {}), (like, options))
ROTE_PLAIN(Tensor, randn_like, "Standard normal random values, shaped like `like`.", (const Tensor& like, const TensorOptions& options = {}), (like, options))
ROTE_PLAIN(Tensor, randint, "Random integers in [0, high).", (int64_t high, IntArrayRef sizes, const TensorOptions& options = {}), (high, sizes, options))
ROTE_PLAIN(Tensor, randint, "Random integers in [low, high).", (int64_t low, int64_t high, IntArrayRef sizes, const TensorOptions& options = {}), (low, high, sizes, options))
ROTE_PLAIN(Tensor, randint_like, "Random integers in [0, high), shaped like `like`.", (const Tensor& like, int64_t high, const TensorOptions& options = {}), (like, high, options))
ROTE_PLAIN(Tensor, randint_like, "Random integers in [low, high), shaped like `like`.", (const Tensor& like, int64_t low, int64_t high, const TensorOptions& options = {}), (like, low, high, options))
ROTE_PLAIN(Tensor, randperm, "A random permutation of [0, count).", (int64_t count, const TensorOptions& options = {}), (count, options))
ROTE_PLAIN(Tensor, normal, "Normal random values with the given sizes.", (double mean, double std, IntArrayRef sizes, const TensorOptions& options = {}), (mean, std, sizes, options))
ROTE_FUNCTION(Tensor, normal, "Normal random values; mean and std broadcast. Not differentiable.", (Operand mean, Operand std = 1.0), (mean, std))

ROTE_SECTION("Sparse factories; indices may be unsorted, and duplicates are summed")
ROTE_PLAIN(Tensor, sparse_csr_tensor, "A CSR matrix from row pointers and column indices.", (const Tensor& crow_indices, const Tensor& col_indices, const Tensor& values, IntArrayRef sizes), (crow_indices, col_indices, values, sizes))
ROTE_PLAIN(Tensor, csr_from_coordinates, "A CSR matrix from COO row and column indices.", (const Tensor& rows, const Tensor& columns, const Tensor& values, IntArrayRef sizes), (rows, columns, values, sizes))
ROTE_PLAIN(Tensor, row_sparse_tensor, "A row-sparse tensor from row indices and the rows' values.", (const Tensor& indices, const Tensor& values, IntArrayRef sizes), (indices, values, sizes))

ROTE_SECTION("Concatenation and padding")
ROTE_FUNCTION(Tensor, cat, "Concatenates along dim.", (TensorList tensors, int64_t dim = 0), (tensors, dim))
ROTE_FUNCTION(Tensor, stack, "Concatenates along a new dimension.", (TensorList tensors, int64_t dim = 0), (tensors, dim))
ROTE_FUNCTION(Tensor, hstack, "Concatenates along dimension 1, or vectors along dimension 0.", (TensorList tensors), (tensors))
ROTE_FUNCTION(Tensor, vstack, "Concatenates along dimension 0; a vector counts as a row.", (TensorList tensors), (tensors))
ROTE_FUNCTION(Tensor, add_n, "Adds any number of tensors of one shape and dtype, in one pass.", (TensorList tensors), (tensors))
ROTE_PLAIN(std::vector<Tensor>, broadcast_tensors, "Views with the broadcast shape.", (TensorList tensors), (tensors))
ROTE_PLAIN(std::vector<Tensor>, meshgrid, "Coordinate grids; indexing is 'ij' or 'xy'.", (TensorList tensors, std::string_view indexing = "ij"), (tensors, indexing))
ROTE_FUNCTION(Tensor, pad, "Pads the last dimension, then those before it: 'constant', 'reflect', 'replicate' or 'circular'.", (const Tensor& input, IntArrayRef pad, std::string_view mode = "constant", std::optional<double> value = {}), (input, pad, mode, value))
ROTE_FUNCTION(Tensor, constant_pad_nd, "Pads with a value; a negative amount crops.", (const Tensor& input, IntArrayRef pad, const Scalar& value = 0), (input, pad, value))
ROTE_FUNCTION(Tensor, im2col, "An image's sliding windows as columns, like nn.functional.unfold.", (const Tensor& input, IntArrayRef kernel_size, IntArrayRef dilation = 1, IntArrayRef padding = 0, IntArrayRef stride = 1), (input, kernel_size, dilation, padding, stride))
ROTE_FUNCTION(Tensor, one_hot, "One-hot encodes along a new last dimension; num_classes defaults to the largest index plus 1.", (const Tensor& indices, int64_t num_classes = -1), (indices, num_classes))
ROTE_FUNCTION(Tensor, where, "Selects self where the condition is true, and other elsewhere.", (const Tensor& condition, Operand self, Operand other), (condition, self, other))
ROTE_PLAIN(std::vector<Tensor>, where, "The indices of the non-zero elements, one tensor per dimension.", (const Tensor& condition), (condition))
ROTE_FUNCTION(Tensor, einsum, "Contracts tensors by an equation such as 'bij,bjk->bik', in an order that keeps intermediates small.", (std::string_view equation, TensorList tensors), (equation, tensors))

ROTE_SECTION("Layers")
ROTE_FUNCTION(Tensor, gelu, "The GELU activation; approximate is 'none' or 'tanh'.", (Operand self, std::string_view approximate = "none"), (self, approximate))
ROTE_FUNCTION(Tensor, linear, "Computes input times the transposed weight, plus the bias.", (const Tensor& input, const Tensor& weight, const Tensor& bias = {}), (input, weight, bias))
ROTE_FUNCTION(Tensor, embedding, "The weight's rows at the indices. Row padding_idx gets no gradient; with `sparse` the gradient is row-sparse.", (const Tensor& weight, const Tensor& indices, int64_t padding_idx = -1, bool scale_grad_by_freq = false, bool sparse = false), (weight, indices, padding_idx, scale_grad_by_freq, sparse))
ROTE_FUNCTION(Tensor, embedding_bag, "The 'sum' or 'mean' of the weight's rows for each row of indices, or for each bag that starts at an offset.", (const Tensor& weight, const Tensor& indices, const Tensor& offsets = {}, std::string_view mode = "mean", bool sparse = false, const Tensor& per_sample_weights = {}, bool include_last_offset = false), (weight, indices, offsets, mode, sparse, per_sample_weights, include_last_offset))
#define ROTE_CONVOLUTIONS(conv, transposed) \
  ROTE_FUNCTION(Tensor, conv, "Cross-correlates with filters.", (const Tensor& input, const Tensor& weight, const Tensor& bias = {}, IntArrayRef stride = 1, IntArrayRef padding = 0, IntArrayRef dilation = 1, int64_t groups = 1), (input, weight, bias, stride, padding, dilation, groups)) \
  ROTE_FUNCTION(Tensor, conv, "Cross-correlates with Padding::Same or Padding::Valid.", (const Tensor& input, const Tensor& weight, const Tensor& bias, IntArrayRef stride, Padding padding, IntArrayRef dilation = 1, int64_t groups = 1), (input, weight, bias, stride, padding, dilation, groups)) \
  ROTE_FUNCTION(Tensor, transposed, "A transposed convolution: the gradient of a convolution with respect to its input.", (const Tensor& input, const Tensor& weight, const Tensor& bias = {}, IntArrayRef stride = 1, IntArrayRef padding = 0, IntArrayRef output_padding = 0, int64_t groups = 1, IntArrayRef dilation = 1), (input, weight, bias, stride, padding, output_padding, groups, dilation))
ROTE_CONVOLUTIONS(conv1d, conv_transpose1d)
ROTE_CONVOLUTIONS(conv2d, conv_transpose2d)
ROTE_CONVOLUTIONS(conv3d, conv_transpose3d)
#undef ROTE_CONVOLUTIONS
#define ROTE_POOLINGS(largest, with_indices, average, adaptive_largest, adaptive_average) \
  ROTE_FUNCTION(Tensor, largest, "The maximum of each window. stride defaults to kernel_size.", (const Tensor& input, IntArrayRef kernel_size, IntArrayRef stride = {}, IntArrayRef padding = 0, IntArrayRef dilation = 1, bool ceil_mode = false), (input, kernel_size, stride, padding, dilation, ceil_mode)) \
  ROTE_PLAIN(TensorPair, with_indices, "The maximum of each window, and its index in the flattened plane.", (const Tensor& input, IntArrayRef kernel_size, IntArrayRef stride = {}, IntArrayRef padding = 0, IntArrayRef dilation = 1, bool ceil_mode = false), (input, kernel_size, stride, padding, dilation, ceil_mode)) \
  ROTE_FUNCTION(Tensor, average, "The average of each window.", (const Tensor& input, IntArrayRef kernel_size, IntArrayRef stride = {}, IntArrayRef padding = 0, bool ceil_mode = false, bool count_include_pad = true, std::optional<int64_t> divisor_override = {}), (input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)) \
  ROTE_PLAIN(TensorPair, adaptive_largest, "Max pooling to output_size, and the indices.", (const Tensor& input, IntArrayRef output_size), (input, output_size)) \
  ROTE_FUNCTION(Tensor, adaptive_average, "Average pooling to output_size.", (const Tensor& input, IntArrayRef output_size), (input, output_size))
ROTE_POOLINGS(max_pool1d, max_pool1d_with_indices, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d)
ROTE_POOLINGS(max_pool2d, max_pool2d_with_indices, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d)
ROTE_POOLINGS(max_pool3d, max_pool3d_with_indices, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d)
#undef ROTE_POOLINGS
ROTE_FUNCTION(Tensor, interpolate, "Resizes to a size or by factors: 'nearest', 'nearest-exact', 'linear', 'bilinear', 'trilinear', 'bicubic' or 'area'.", (const Tensor& input, IntArrayRef size, ArrayRef<double> scale_factor = {}, std::string_view mode = "nearest", bool align_corners = false, bool recompute_scale_factor = false), (input, size, scale_factor, mode, align_corners, recompute_scale_factor))
ROTE_FUNCTION(Tensor, batch_norm, "Normalizes each channel over the batch and all positions.", (const Tensor& input, const Tensor& weight, const Tensor& bias, const Tensor& running_mean, const Tensor& running_var, bool training, double momentum = 0.1, double eps = 1e-5), (input, weight, bias, running_mean, running_var, training, momentum, eps))
ROTE_FUNCTION(Tensor, instance_norm, "Normalizes each channel of each sample.", (const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {}, const Tensor& running_mean = {}, const Tensor& running_var = {}, bool use_input_stats = true, double momentum = 0.1, double eps = 1e-5), (input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps))
ROTE_FUNCTION(Tensor, layer_norm, "Normalizes over the last dimensions.", (const Tensor& input, IntArrayRef normalized_shape, const Tensor& weight = {}, const Tensor& bias = {}, double eps = 1e-5), (input, normalized_shape, weight, bias, eps))
ROTE_FUNCTION(Tensor, group_norm, "Normalizes each group of channels of each sample.", (const Tensor& input, int64_t num_groups, const Tensor& weight = {}, const Tensor& bias = {}, double eps = 1e-5), (input, num_groups, weight, bias, eps))
ROTE_FUNCTION(Tensor, rms_norm, "Divides by the root mean square of the last dimensions.", (const Tensor& input, IntArrayRef normalized_shape, const Tensor& weight = {}, std::optional<double> eps = {}), (input, normalized_shape, weight, eps))
ROTE_FUNCTION(Tensor, normalize, "Divides by the p-norm along a dimension.", (const Tensor& input, double p = 2, int64_t dim = 1, double eps = 1e-12), (input, p, dim, eps))
ROTE_FUNCTION(Tensor, dropout, "In training, zeroes elements with probability p and divides the others by 1 - p.", (const Tensor& input, double p, bool train), (input, p, train))
ROTE_FUNCTION(Tensor, feature_dropout, "Dropout of whole channels of [batch, channels, ...].", (const Tensor& input, double p, bool train), (input, p, train))
ROTE_FUNCTION(Tensor, scaled_dot_product_attention, "Attention in memory linear in the lengths. A bool attn_mask is true for the keys to attend to; any other is added to the scores.", (const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& attn_mask = {}, double dropout_p = 0, bool is_causal = false, std::optional<double> scale = {}, bool enable_gqa = false), (query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa))

ROTE_SECTION("Losses")
ROTE_FUNCTION(Tensor, cross_entropy, "The cross entropy of logits against class indices or probabilities.", (const Tensor& logits, const Tensor& target, const Tensor& weight = {}, Reduction reduction = Reduction::Mean, int64_t ignore_index = -100, double label_smoothing = 0), (logits, target, weight, reduction, ignore_index, label_smoothing))
ROTE_FUNCTION(Tensor, nll_loss, "The negative log likelihood of log-probabilities at class indices.", (const Tensor& input, const Tensor& target, const Tensor& weight = {}, Reduction reduction = Reduction::Mean, int64_t ignore_index = -100), (input, target, weight, reduction, ignore_index))
ROTE_FUNCTION(Tensor, mse_loss, "The squared difference.", (const Tensor& input, const Tensor& target, Reduction reduction = Reduction::Mean), (input, target, reduction))
ROTE_FUNCTION(Tensor, l1_loss, "The absolute difference.", (const Tensor& input, const Tensor& target, Reduction reduction = Reduction::Mean), (input, target, reduction))
ROTE_FUNCTION(Tensor, smooth_l1_loss, "The absolute difference, but quadratic within beta.", (const Tensor& input, const Tensor& target, Reduction reduction = Reduction::Mean, double beta = 1), (input, target, reduction, beta))
ROTE_FUNCTION(Tensor, huber_loss, "Half the squared difference, but linear beyond delta.", (const Tensor& input, const Tensor& target, Reduction reduction = Reduction::Mean, double delta = 1), (input, target, reduction, delta))
ROTE_FUNCTION(Tensor, binary_cross_entropy, "The binary cross entropy of probabilities; each logarithm is clamped to at least -100.", (const Tensor& input, const Tensor& target, const Tensor& weight = {}, Reduction reduction = Reduction::Mean), (input, target, weight, reduction))
ROTE_FUNCTION(Tensor, binary_cross_entropy_with_logits, "The binary cross entropy of logits.", (const Tensor& input, const Tensor& target, const Tensor& weight = {}, const Tensor& pos_weight = {}, Reduction reduction = Reduction::Mean), (input, target, weight, pos_weight, reduction))
ROTE_FUNCTION(Tensor, kl_div, "The KL divergence of log-probabilities from the target. The only loss that accepts Reduction::BatchMean.", (const Tensor& input, const Tensor& target, Reduction reduction = Reduction::Mean, bool log_target = false), (input, target, reduction, log_target))
ROTE_FUNCTION(Tensor, cosine_similarity, "The cosine of the angle along a dimension.", (const Tensor& x1, const Tensor& x2, int64_t dim = 1, double eps = 1e-8), (x1, x2, dim, eps))
// clang-format on
// NOLINTEND(misc-definitions-in-headers)

#undef ROTE_SECTION
#undef ROTE_PLAIN
#undef ROTE_FUNCTION
