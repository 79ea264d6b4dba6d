// A sample call of each sparse kernel, shared by the CPU and CUDA tests.
#pragma once

#include "support.h"

namespace rote::test {

inline Tensor convert_storage_type(const Tensor& tensor, StorageType storage) {
  return storage == StorageType::Dense ? tensor
         : storage == StorageType::Csr ? tensor.to_sparse_csr()
                                       : tensor.to_row_sparse();
}

/// Returns `tensor` with random elements and random rows set to zero.
inline Tensor add_random_zeros(Random& random, const Tensor& tensor) {
  Shape rows(tensor.dim(), 1);
  rows[0] = tensor.size(0);
  return where((random.integers(tensor.sizes().vec(), 0, 2) * random.integers(rows, 0, 3)) > 0,
               tensor, 0)
      .to(tensor.dtype());
}

struct SparseSample {
  const char* name;
  /// Storage types of the two square operands, as letter pairs: D(ense), C(SR) or R(ow-sparse).
  const char* storage_pairs;
  Tensor (*run)(const Tensor& a, const Tensor& b);
};

/// Returns the output and both gradients as dense tensors.
inline Tensors differentiate(const SparseSample& sample, const Tensors& operands) {
  const Tensors leaves = {operands[0].detach().requires_grad_(),
                          operands[1].detach().requires_grad_()};
  Tensors results = {sample.run(leaves[0], leaves[1]).to_dense()};
  results[0].sin().sum().backward();
  for (const Tensor& leaf : leaves)
    results.push_back(leaf.grad().defined() ? leaf.grad().to_dense() : zeros_like(leaf));
  return results;
}

template <class Check>
void for_each_sparse_sample(int seed, const Check& check) {
#define SAMPLE(storage_pairs, ...)                                                         \
  {                                                                                        \
    #__VA_ARGS__, storage_pairs,                                                           \
        []([[maybe_unused]] const Tensor& a, [[maybe_unused]] const Tensor& b) -> Tensor { \
          return __VA_ARGS__;                                                              \
        }                                                                                  \
  }
  constexpr const char* kAll = "CC CR CD RC RR RD DC DR";
  static const SparseSample kSamples[] = {
      SAMPLE(kAll, a + b),
      SAMPLE(kAll, a - b),
      SAMPLE(kAll, a.add(b, 0.3)),
      SAMPLE(kAll, a * b),
      SAMPLE(kAll, add_n({a, b, a})),
      SAMPLE(kAll, a.clone().add_(b).mul_(2)),
      SAMPLE("CD RD", a * b[0]),
      SAMPLE("CD RD", a * b.narrow(1, 0, 1)),
      SAMPLE("CD RD", a / (b + 5)),
      SAMPLE("CD RD", a * b.sum()),
      SAMPLE("CD RD", (-a).tanh().leaky_relu(0.2) / 3),
      SAMPLE("CD RD", a.sum(0)),
      SAMPLE("CD RD", a.mean(1, true)),
      SAMPLE("CD RD", a.sum()),
      SAMPLE("CD RD", a.slice(0, 1, {}, 2)),
      SAMPLE("CD RD", a[-1]),
      SAMPLE("CD RD", a.to(kFloat64).to_row_sparse()),
      SAMPLE("CD RD", a.to_sparse_csr()),
      SAMPLE("CD RD", a.index_select(0, tensor({1, 0, 1}, a.device()))),
      SAMPLE("CD", a.t()),
      SAMPLE("CD RD DC", a.matmul(b)),
      SAMPLE("CD RD", a.mv(b[0])),
      SAMPLE("CD", a.t().mm(b)),
      SAMPLE("CD", linear(a, b, b[1])),
      SAMPLE("CD RD", a.is_sparse() ? a.retain(tensor({1, 0, 1}))
                                    : a * (arange(a.size(0), a.device()) < 2).unsqueeze(1)),
  };
#undef SAMPLE
  Random random(seed);
  for (const SparseSample& sample : kSamples) {
    for (std::string_view storage_pairs = sample.storage_pairs; storage_pairs.size() >= 2;
         storage_pairs.remove_prefix(std::min<std::size_t>(3, storage_pairs.size()))) {
      INFO(doctest::String(sample.name), " on ", storage_pairs.substr(0, 2), ", seed ", seed);
      const Index size = random.between(2, seed % 4 == 3 ? 90 : 5);
      Tensors dense;
      Tensors mixed;
      for (const int i : {0, 1}) {
        dense.push_back(add_random_zeros(random, random.uniform({size, size})));
        mixed.push_back(convert_storage_type(
            dense[i], static_cast<StorageType>(std::string_view("DCR").find(storage_pairs[i]))));
      }
      check(sample, dense, mixed);
    }
  }
}

}  // namespace rote::test
