#include "composite_calls.h"

namespace rote::test {
namespace {

#define CALL(...) [](const compat::Operands& x) -> Tensor { return __VA_ARGS__; }
#define FIRST(...) CALL(std::get<0>(__VA_ARGS__))

// clang-format off
std::vector<compat::Call> make_composite_calls() {
  using enum compat::In;
  return {
      {"div-floor", {Real, Positive}, CALL(x[0].div(x[1], "floor"))},
      {"round-decimals", {Real}, CALL(x[0].round(15))},
      {"var_mean", {Real}, FIRST(x[0].var_mean({}, 0))},
      {"std_mean", {Image}, FIRST(x[0].std_mean({0, 2}, 1, true))},
      {"norm-columns", {Real}, CALL(x[0].norm(2, 0))},
      {"norm-1", {Real}, CALL(x[0].norm(1, 1))},
      {"norm-3", {Real}, CALL(x[0].norm(3, 1))},
      {"norm-half", {Real}, CALL(x[0].norm(0.5, 1))},
      {"norm-negative", {Real}, CALL(x[0].norm(-2, 1))},
      {"norm-infinity", {Real}, CALL(x[0].norm(HUGE_VAL, 1))},
      {"normalize", {Real}, CALL(normalize(x[0], 2, 1, 1e-36))},
      {"cosine_similarity-broadcast", {Real, Weights}, CALL(cosine_similarity(x[0].unsqueeze(1), x[1], 2, 1e-36))},
      {"sum_to_size", {Image}, CALL(x[0].sum_to_size({x[0].size(1), 1, 1}))},
      {"mm", {Real, Weights}, CALL(x[0].mm(x[1]))},
      {"matmul-shared-left", {Weights, Real}, CALL(x[0].matmul(x[1].unsqueeze(2)))},
      {"matmul-broadcast", {Heads, Heads}, CALL(x[0].narrow(1, 0, 1).matmul(x[1].narrow(0, 0, 1).mT()))},
      {"addmm-scaled", {Real, Weights, Real}, CALL(addmm(x[2], x[0], x[1], 0.3, 0.1))},
      {"addmv", {Weights, Row, Row}, CALL(addmv(x[2], x[0], x[1], -1, 0.1))},
      {"baddbmm", {Line, Line, Channel}, CALL(baddbmm(x[2], x[0], x[1].mT(), 1, 0.01))},
      {"linear-vector", {Real, Row, Row}, CALL(linear(x[0], x[1], x[2][0]))},
      {"einsum-three", {Real, Weights, Row}, CALL(einsum("ij,jk,k->i", x))},
      {"einsum-own-label", {Real, Weights}, CALL(einsum("ij,jk->k", x))},
      {"einsum-sum", {Image}, CALL(einsum("bchw->c", x))},
      {"index_add-scaled", {Real, Rows, Real}, CALL(x[0].index_add(0, x[1], x[2], 0.3))},
      {"embedding_bag", {Weights, Permutation}, CALL(embedding_bag(x[0], x[1].trunc_divide(2)))},
      {"embedding_bag-weighted", {Weights, Permutation, Real}, CALL(embedding_bag(x[0], x[1], {}, "sum", false, x[2]))},
      {"conv_transpose2d-bias", {Image, Filters2, Channel}, CALL(conv_transpose2d(x[0], x[1], x[2]))},
      {"max_pool1d_with_indices", {Line}, FIRST(max_pool1d_with_indices(x[0], 2))},
      {"max_pool2d_with_indices", {Image}, FIRST(max_pool2d_with_indices(x[0], 2))},
      {"max_pool3d_with_indices", {Volume}, FIRST(max_pool3d_with_indices(x[0], 2))},
      {"adaptive_max_pool1d", {Line}, FIRST(adaptive_max_pool1d(x[0], 6))},
      {"adaptive_max_pool3d", {Volume}, FIRST(adaptive_max_pool3d(x[0], 2))},
      {"kl_div-batch-mean", {Real, Unit}, CALL(kl_div(x[0], x[1], Reduction::BatchMean))},
      {"nll_loss-weighted", {Real, Classes, Positive}, CALL(nll_loss(x[0], x[1], x[2][0]))},
      {"cross_entropy-smoothed", {Real, Classes}, CALL(cross_entropy(x[0], x[1], {}, Reduction::Mean, -100, 0.1))},
      {"sparse-linear", {Real, Weights, Row}, CALL(linear(x[0].to_sparse_csr(), x[1], x[2]))},
      {"sparse-norm", {Real}, CALL(x[0].to_sparse_csr().norm())},
      {"sparse-mean", {Real}, CALL(x[0].to_sparse_csr().mean(1).to_dense())},
  };
}
// clang-format on

#undef CALL
#undef FIRST

}  // namespace

const std::vector<compat::Call>& get_all_calls() {
  static const std::vector<compat::Call> kCalls = [] {
    std::vector<compat::Call> calls = compat::all_calls();
    calls.append_range(make_composite_calls());
    return calls;
  }();
  return kCalls;
}

}  // namespace rote::test
