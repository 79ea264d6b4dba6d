// Calls whose time and memory must grow only with their job: long windows, broadcast batches and
// one-row updates. growth.cpp times them, and the tests measure their memory.
#pragma once

#include "calls.h"

namespace compat {

struct GrowthCase {
  std::string name;
  /// `size` multiplies the length, the batch or the row count.
  std::function<Operands(int64_t size)> make_operands;
  std::function<Tensor(const Operands&)> run;
};

/// Runs a call and its gradient. Returns the result.
inline Tensor run_with_gradient(const GrowthCase& growth_case, const Operands& operands) {
  Operands leaves;
  for (const Tensor& operand : operands) {
    if (operand.is_floating_point()) leaves.push_back(operand.requires_grad_());
  }
  Tensor result = growth_case.run(operands);
  if (result.requires_grad())
    tx::autograd::grad(result, leaves, tx::ones_like(result), false, false, true);
  return result;
}

/// `size` multiplies the rows and the batch of a call's operands.
inline GrowthCase make_growth_case(const Call& call) {
  const auto make_operands = [kinds = call.operands](int64_t size) {
    Values values;
    Operands operands;
    for (const In kind : kinds)
      operands.push_back(operand(kind, {100 * size, 64, 2 * size, 8, 16, 6}, values));
    return operands;
  };
  return {call.name, make_operands, call.run};
}

#define OPERANDS(...) [](int64_t size) -> Operands { return {__VA_ARGS__}; }
#define CALL(...) [](const Operands& x) -> Tensor { return __VA_ARGS__; }
#define FIRST(...) CALL(std::get<0>(__VA_ARGS__))

// clang-format off
inline std::vector<GrowthCase> get_long_window_cases() {
  using tx::rand;
  return {
      {"conv1d-long", OPERANDS(rand({1, 1, 20000 * size}), rand({1, 1, 255})), CALL(tx::conv1d(x[0], x[1]))},
      {"conv1d-long-channels", OPERANDS(rand({1, 8, 3000 * size}), rand({2, 8, 127})), CALL(tx::conv1d(x[0], x[1]))},
      {"conv1d-long-depthwise", OPERANDS(rand({1, 8, 3000 * size}), rand({8, 1, 127})), CALL(tx::conv1d(x[0], x[1], {}, 1, 63, 2, 8))},
      {"conv_transpose1d-long", OPERANDS(rand({1, 1, 20000 * size}), rand({1, 1, 255})), CALL(tx::conv_transpose1d(x[0], x[1]))},
      {"conv2d-long", OPERANDS(rand({1, 1, 17, 2000 * size}), rand({1, 1, 15, 31})), CALL(tx::conv2d(x[0], x[1]))},
      {"conv2d-wide-image", OPERANDS(rand({1, 16, 4, 500 * size}), rand({16, 16, 3, 3})), CALL(tx::conv2d(x[0], x[1]))},
      {"conv3d-long", OPERANDS(rand({1, 1, 300 * size, 8, 8}), rand({1, 1, 101, 1, 1})), CALL(tx::conv3d(x[0], x[1]))},
      {"avg_pool1d-long", OPERANDS(rand({1, 2, 10000 * size})), CALL(tx::avg_pool1d(x[0], 100, 1))},
      {"avg_pool1d-long-padded", OPERANDS(rand({1, 2, 5000 * size})), CALL(tx::avg_pool1d(x[0], 1001, 1, 500, false, false))},
      {"avg_pool2d-long", OPERANDS(rand({1, 1, 10000 * size, 2})), CALL(tx::avg_pool2d(x[0], {100, 1}, 1))},
      {"max_pool1d-long", OPERANDS(rand({1, 2, 10000 * size})), CALL(tx::max_pool1d(x[0], 100, 1))},
      {"max_pool1d_with_indices-long", OPERANDS(rand({1, 2, 10000 * size})), FIRST(tx::max_pool1d_with_indices(x[0], 100, 1))},
      {"max_pool3d-long", OPERANDS(rand({1, 1, 300 * size, 8, 8})), CALL(tx::max_pool3d(x[0], {100, 1, 1}, 1))},
      {"adaptive_avg_pool1d-long", OPERANDS(rand({1, 1, 20000 * size})), CALL(tx::adaptive_avg_pool1d(x[0], 7))},
      {"adaptive_max_pool1d-long", OPERANDS(rand({1, 1, 20000 * size})), FIRST(tx::adaptive_max_pool1d(x[0], 7))},
      {"attention-long-keys", OPERANDS(rand({1, 1, 1024, 32}), rand({1, 1, 300 * size, 32})), CALL(tx::scaled_dot_product_attention(x[0], x[1], x[1]))},
  };
}

inline std::vector<GrowthCase> get_broadcast_batch_cases() {
  using tx::rand;
  return {
      {"matmul-shared-left", OPERANDS(rand({128, 128}), rand({100 * size, 128, 1})), CALL(x[0].matmul(x[1]))},
      {"matmul-shared-right", OPERANDS(rand({100 * size, 1, 128}), rand({1, 128, 128})), CALL(x[0].matmul(x[1]))},
      {"matmul-shared-heads", OPERANDS(rand({2, 128, 128}), rand({50 * size, 2, 128, 1})), CALL(x[0].matmul(x[1]))},
      {"matmul-crossed-batches", OPERANDS(rand({30 * size, 1, 2, 128}), rand({40, 128, 2})), CALL(x[0].matmul(x[1]))},
      {"einsum-shared", OPERANDS(rand({128, 128}), rand({100 * size, 128})), CALL(tx::einsum("ij,bj->bi", x))},
      {"einsum-chain", OPERANDS(rand({100 * size, 32}), rand({32, 32}), rand({32, 32})), CALL(tx::einsum("ij,kl,jk->il", x))},
      {"cosine_similarity-pairs", OPERANDS(rand({50 * size, 1, 128}), rand({1, 100, 128})), CALL(tx::cosine_similarity(x[0], x[1], 2))},
  };
}

/// In-place updates and reads of a few elements of a table with 100,000 * size elements.
inline std::vector<GrowthCase> get_one_row_cases() {
  const std::vector<std::pair<const char*, Tensor (*)(const Operands&)>> calls = {
      {"index_add_", CALL(x[0].index_add_(0, x[1], x[2]))},
      {"index_add_-scaled", CALL(x[0].index_add_(0, x[1], x[2], 0.3))},
      {"index_copy_", CALL(x[0].index_copy_(0, x[1], x[2]))},
      {"index_fill_", CALL(x[0].index_fill_(0, x[1], 2))},
      {"scatter_", CALL(x[0].scatter_(0, x[1].expand({1, 3}), x[2]))},
      {"scatter_add_", CALL(x[0].scatter_add_(0, x[1].expand({1, 3}), x[2]))},
      {"index_put_", CALL(x[0].index_put_({x[1]}, x[2]))},
      {"index_put_-pairs", CALL(x[0].index_put_({x[1], x[1]}, 1, true))},
      {"index_put_-three-axes", CALL(x[0].unflatten(0, {10, -1}).index_put_({x[1], tx::indexing::Slice(0, 2), x[1]}, 1))},
      {"index_select", CALL(x[0].index_select(0, x[1]))},
      {"gather", CALL(x[0].gather(0, x[1].expand({1, 3})))},
      {"index-pairs", CALL(x[0].index({x[1], x[1]}))},
      {"take", CALL(x[0].take(x[1]))},
      {"embedding", CALL(tx::embedding(x[0], x[1]))},
      {"embedding_bag", CALL(tx::embedding_bag(x[0], x[1].expand({1, 3})))},
  };
  std::vector<GrowthCase> cases;
  for (const Dtype dtype : {tx::kFloat32, tx::kBFloat16}) {
    for (const bool is_strided : {false, true}) {
      const auto make_operands = [=](int64_t size) -> Operands {
        const tx::TensorOptions options = tx::TensorOptions(dtype).device(get_device());
        return {tx::ones({12500 * size, is_strided ? 9 : 8}, options).narrow(1, 0, 8),
                tx::full({1}, 5, get_device()), tx::ones({1, 8}, options)};
      };
      for (const auto& [name, run] : calls)
        cases.push_back({name + ("/" + tx::to_string(dtype)) + (is_strided ? "/strided" : ""), make_operands, run});
    }
  }
  return cases;
}
// clang-format on

#undef OPERANDS
#undef CALL
#undef FIRST

}  // namespace compat
