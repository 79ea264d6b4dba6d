// Sparse tensors, at random sizes seeded by ROTE_BENCH_SEED. Where LibTorch has two
// implementations, the faster is used: in the build with MKL, the sparse matmul is MKL's.
#include <memory>

#include "harness.h"

using namespace compat;

namespace {

// Returns `sets` strictly increasing runs of indices: one from each of `count` equal intervals of
// [0, bound).
Tensor sample_sorted_indices(Values& values, int64_t sets, int64_t count, int64_t bound) {
  return (values.indices({sets, count}, bound / count) +
          tx::arange(count, get_device()) * (bound / count))
      .flatten();
}

Tensor make_csr(Values& values, int64_t size, int64_t per_row) {
  const Tensor starts = tx::arange(size + 1, get_device()) * per_row;
  const Tensor columns = sample_sorted_indices(values, size, per_row, size);
  const Tensor entries = values.uniform({size * per_row});
#ifdef LIBTORCH
  return tx::sparse_csr_tensor(starts.to(tx::kInt32), columns.to(tx::kInt32), entries, {size, size},
                               entries.options().layout(tx::kSparseCsr));
#else
  return tx::sparse_csr_tensor(starts, columns, entries, {size, size});
#endif
}

Tensor make_row_sparse(Values& values, int64_t size, int64_t count) {
  const Tensor rows = sample_sorted_indices(values, 1, count, size);
  const Tensor entries = values.uniform({count, 64});
#ifdef LIBTORCH
  return tx::sparse_coo_tensor(rows.unsqueeze(0), entries, {size, 64}).coalesce();
#else
  return tx::row_sparse_tensor(rows, entries, {size, 64});
#endif
}

bool can_add_csr() {
#ifdef LIBTORCH
  return tx::hasMKL();
#else
  return true;
#endif
}

template <class Make>
void sum_row(const Harness& h, const std::string& name, Make make) {
  h.row(name, [=] {
    Values values;
    std::vector<Tensor> terms;
    while (terms.size() < 4) terms.push_back(make(values));
#ifdef LIBTORCH
    return [terms] { return terms[0] + terms[1] + (terms[2] + terms[3]); };
#else
    return [terms] { return tx::add_n(terms); };
#endif
  });
}

// Consecutive steps use different table rows, so that the rows are not in the CPU cache.
template <class Optimizer, class Options>
void table_row(const Harness& h, const std::string& name, int64_t rows, int64_t batch) {
  h.row(name, [=] {
    Values values;
    const Tensor table = tx::full({rows, 32}, 0.5, get_device()).requires_grad_();
    const auto optimizer = std::make_shared<Optimizer>(std::vector<Tensor>{table}, Options{0.1});
    return [=, batches = values.indices({256, batch}, rows), target = values.uniform({batch, 32}),
            step = 0]() mutable {
      optimizer->zero_grad();
      Tensor embedded = tx::embedding(table, batches[step++ % 256], -1, false, true);
      tx::mse_loss(embedded, target).backward();
      optimizer->step();
      return embedded;
    };
  });
}

}  // namespace

int main(int argc, char** argv) {
  Values sizes = Values::from_environment();
  const Harness h(argc, argv);
  const int64_t size = 80'000 + sizes.next_below(40'000);
  const int64_t per_row = 8 + sizes.next_below(8);
  const int64_t batch = 3000 + sizes.next_below(2000);
  if (can_add_csr())
    sum_row(h, "sparse/add-csr", [=](Values& values) { return make_csr(values, size, per_row); });
  sum_row(h, "sparse/add-rows",
          [=](Values& values) { return make_row_sparse(values, 2 * size, size / 2); });
  for (const int64_t width : {1, 16, 100}) {
    h.row("sparse/product-" + std::to_string(width), [=] {
      Values values;
      return [a = make_csr(values, size, per_row), b = values.uniform({size, width})] {
        return tx::matmul(a, b);
      };
    });
  }
  h.row("sparse/product-small", [=] {
    Values values;
    return [a = make_csr(values, size / 100, per_row), b = values.uniform({size / 100, 24})] {
      return tx::matmul(a, b);
    };
  });
  table_row<tx::optim::SGD, tx::optim::SGDOptions>(h, "sparse/sgd-10m", 10'000'000, batch);
  table_row<tx::optim::SGD, tx::optim::SGDOptions>(h, "sparse/sgd-1m", 1'000'000, batch);
  table_row<tx::optim::Adagrad, tx::optim::AdagradOptions>(h, "sparse/adagrad-10m", 10'000'000,
                                                           batch);
}
