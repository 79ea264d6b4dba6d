#include <algorithm>
#include <sstream>

#include "tests/support/op_samples.h"
#include "tests/support/sparse_samples.h"

using namespace rote;
using namespace rote::test;
using enum StorageType;

namespace {

std::uint64_t count_fallbacks() {
  std::uint64_t calls = 0;
  for (const FallbackStats& kind : fallback_stats()) calls += kind.calls;
  return calls;
}

Tensor make_example() { return tensor({{0.0, 2.0, 0.0}, {0.0, 0.0, 0.0}, {3.0, 0.0, 4.0}}); }

}  // namespace

TEST_CASE("sparse tensors are built from unsorted components, and errors name invalid ones") {
  const Tensor csr = sparse_csr_tensor(tensor({0, 2, 2, 4}), tensor({1, 1, 2, 0}),
                                       tensor({0.5, 1.5, 4.0, 3.0}), {3, 3});
  CHECK_SAME(csr.to_dense(), make_example());
  CHECK_VALUES(csr.crow_indices(), {0, 1, 1, 3});
  CHECK_VALUES(csr.col_indices(), {1, 0, 2});
  CHECK_SAME(csr_from_coordinates(csr.row_indices().flip(0), csr.col_indices().flip(0),
                                  csr.values().flip(0), {3, 3})
                 .to_dense(),
             make_example());
  const Tensor rows =
      row_sparse_tensor(tensor({2, 0, 2}), tensor({{1, 2}, {3, 4}, {5, 6}}), {4, 2});
  CHECK_VALUES(rows.row_indices(), {0, 2});
  CHECK_VALUES(rows.values(), {{3, 4}, {6, 8}});
  CHECK(to_string(rows) ==
        "tensor(row_indices=[0, 2],\n       values=[[3, 4],\n               [6, 8]], row-sparse "
        "int64[4, 2])");
  CHECK_THROWS_CONTAINING(row_sparse_tensor(tensor({0, 4}), ones({2, 2}), {4, 2}),
                          "indices[1]=4 is out of range");
  CHECK_THROWS_CONTAINING(sparse_csr_tensor(tensor({0, 2}), tensor({0, -1}), ones(2), {1, 3}),
                          "col_indices[1]=-1");
  CHECK_THROWS_CONTAINING(sparse_csr_tensor(tensor({0, 2, 1, 2}), tensor({0, 1}), ones(2), {3, 3}),
                          "must be non-decreasing, but crow_indices[2]=");
  CHECK_THROWS_CONTAINING(csr.data_ptr(), "use values() or to_dense()");
}

TEST_CASE("every op matches the dense result on every mix of storage types") {
  for_each_op_sample(6, 1, [](const OpTestCase& test_case) {
    Tensors dense = test_case.inputs_as(kFloat64);
    Tensors mixed = dense;
    // A product has no entry where its sparse factor has none, even if the other factor is
    // infinite.
    for (std::size_t i = 0; i < (test_case.op_info.op == "div" ? 1 : dense.size()); ++i) {
      if (!dense[i].defined() || dense[i].dim() == 0) continue;
      if (test_case.op_info.shares_kernel_template)
        dense[i] = add_random_zeros(test_case.random, dense[i]);
      mixed[i] = convert_storage_type(
          dense[i].clone(),
          static_cast<StorageType>(test_case.random.between(0, dense[i].dim() == 2 ? 2 : 1) *
                                   (dense[i].dim() == 2 ? 1 : 2)));
    }
    CHECK_CLOSE(test_case.run(mixed).to_dense(), test_case.run(dense), 1e-12);
    for (std::size_t i = 0; i < dense.size(); ++i) {
      if (dense[i].defined()) CHECK_CLOSE(mixed[i].to_dense(), dense[i], 1e-12);
    }
  });
}

TEST_CASE("sparse kernels match the dense values and gradients, and never fall back") {
  for (int seed = 0; seed < 12; ++seed) {
    for_each_sparse_sample(
        seed, [](const SparseSample& sample, const Tensors& dense, const Tensors& mixed) {
          const std::uint64_t before = count_fallbacks();
          const Tensors actual = differentiate(sample, mixed);
          CHECK(count_fallbacks() == before);
          const Tensors expected = differentiate(sample, dense);
          CHECK_CLOSE(actual[0], expected[0], 1e-12);
          // Only stored entries have a gradient.
          for (std::size_t i = 0; i < dense.size(); ++i)
            CHECK_CLOSE(actual[i + 1] * (mixed[i].is_sparse() ? dense[i] != 0 : ones({})),
                        expected[i + 1] * (mixed[i].is_sparse() ? dense[i] != 0 : ones({})), 1e-12);
        });
  }
}

TEST_CASE("an element-wise function stays sparse if and only if it maps zero to zero") {
  const Tensor csr = (make_example() / 5).to_sparse_csr();
  for (const FunctionSchema& function : all_functions()) {
    if (function.section != "Element-wise" || function.declaration != "(const Tensor& self)" ||
        function.name == "bitwise_not")
      continue;
    INFO(function.name);
    CHECK(std::get<Tensor>(invoke(function.name, {csr})).is_sparse() ==
          !std::get<Tensor>(invoke(function.name, {zeros({})})).item<bool>());
  }
  CHECK_SAME((csr * HUGE_VAL).to_dense(), csr.to_dense() * HUGE_VAL);
  CHECK_SAME(csr.clamp_min(0.5).to_dense(), csr.to_dense().clamp_min(0.5));
}

TEST_CASE("add_n accepts any storage types, honours each write request, and may alias an input") {
  const Tensor rows = tensor({{0.0, 0.0}, {2.0, 2.0}}).to_row_sparse();
  const Tensors terms = {ones({2, 2}), eye(2).to_sparse_csr(), rows, zeros({2, 2}).to_sparse_csr(),
                         ones({2, 2})};
  const std::uint64_t before = count_fallbacks();
  Tensor first = terms[0];
  const auto add_n_into = [&](Tensor& target, WriteRequest request, const Tensors& inputs) {
    const Op& op = find_op("ElementWiseSum");
    call_into(op, std::vector<Operand>(inputs.begin(), inputs.end()), Output(target, request),
              op.parse({{"count", std::to_string(inputs.size())}}));
    return target.to_dense();
  };
  CHECK_VALUES(add_n_into(first, WriteRequest::Write, terms), {{3, 2}, {4, 5}});
  CHECK_VALUES(add_n_into(first, WriteRequest::Skip, terms), {{3, 2}, {4, 5}});
  CHECK_VALUES(add_n_into(first, WriteRequest::Add, {rows, rows}), {{3, 2}, {8, 9}});
  Tensor sparse = rows.clone();
  CHECK_VALUES(add_n_into(sparse, WriteRequest::Add, {sparse, rows}), {{0, 0}, {6, 6}});
  CHECK_VALUES(rows.values(), {{2, 2}});
  CHECK(add_n({rows, sparse}).storage_type() == RowSparse);
  CHECK(add_n({terms[1], terms[3]}).storage_type() == Csr);
  CHECK(add_n({terms[1], rows}).storage_type() == Dense);
  CHECK(count_fallbacks() == before);
}

TEST_CASE("a dense fallback is counted, and throws if the dense tensor exceeds memory") {
  const Tensor csr = make_example().to(kFloat16).to_sparse_csr();
  CHECK_SAME(csr.cosh(), csr.to_dense().cosh());
  CHECK(doctest::String((std::ostringstream() << cache_stats()).str().c_str()) ==
        doctest::Contains("1 calls of cosh(csr float16) fell back"));
  const Tensor huge = row_sparse_tensor(tensor({7}), ones({1, 1000}), {Index{1} << 40, 1000});
  CHECK_VALUES((huge * 2 + huge).norm(), 3 * std::sqrt(1000));
  const std::size_t peak = memory_stats().peak_bytes;
  CHECK_THROWS_CONTAINING(huge.exp(), "does not fit in memory");
  CHECK(memory_stats().peak_bytes < peak + (1 << 20));
}

TEST_CASE("no write to a sparse tensor is lost") {
  const Tensor csr = make_example().to_sparse_csr();
  const Tensor same = csr.detach();
  const Tensor copy = csr.clone();
  csr.mul_(2).add_(eye(3));
  CHECK_SAME(same.to_dense(), 2 * make_example() + eye(3));
  CHECK_SAME(copy.to_dense(), make_example());
  CHECK(same.storage_type() == Csr);
  CHECK_THROWS_CONTAINING(csr[0] = 1, "which are copies");
  CHECK_THROWS_CONTAINING(csr.slice(0, 1).mul_(2), "which are copies");
  CHECK_THROWS_CONTAINING(csr.diagonal().zero_(), "which are copies");
  CHECK_THROWS_CONTAINING(csr.values().zero_(), "which are copies");
  CHECK(csr.zero_()._nnz() == 0);
}

TEST_CASE("row-sparse embedding gradients equal the dense ones") {
  Random random(1);
  const Tensor indices = random.integers({11}, 0, 6);
  const Tensor offsets = tensor({0, 4, 4, 9});
  const auto loss = [&](const Tensors& x, bool sparse) {
    return embedding(x[0], indices, 2, false, sparse).square().sum() +
           embedding_bag(x[0], indices, offsets, "mean", sparse).sin().sum() +
           embedding_bag(x[0], indices, offsets, "sum", sparse, x[1]).square().sum();
  };
  const Tensors leaves = {random.uniform({40, 3}).requires_grad_(),
                          random.uniform({11}).requires_grad_()};
  const Tensor dense = autograd::grad(loss(leaves, false), leaves[0])[0];
  for (int pass = 0; pass < 2; ++pass) loss(leaves, true).backward();
  REQUIRE(leaves[0].grad().storage_type() == RowSparse);
  CHECK_CLOSE(leaves[0].grad().to_dense(), 2 * dense, 1e-12);
  CHECK_CLOSE(nn::utils::clip_grad_norm_(leaves[0], 0.5), 2 * dense.norm(), 1e-12);
  CHECK_CLOSE(leaves[0].grad().to_dense(), 0.5 * dense / dense.norm(), 1e-6);
  const auto bags = [&](const Tensors& x) {
    return embedding_bag(x[0], indices, offsets, "sum", false, x[1]);
  };
  check_second_derivatives(bags, leaves);
  CHECK_VALUES(embedding_bag(make_example(), tensor({{0, 2}})), {{1.5, 1.0, 2.0}});
  CHECK_THROWS_CONTAINING(embedding_bag(make_example(), tensor({0, 3}), tensor({0})),
                          "index 3 at position 1 is out of range");
  CHECK_THROWS_CONTAINING(embedding_bag(make_example(), tensor({0, 1}), tensor({0, 3})),
                          "offsets must be non-decreasing");
}

TEST_CASE_TEMPLATE("a row-sparse step is the dense step on its rows, and touches no others",
                   Optimizer, optim::SGD, optim::Adagrad, optim::Adam) {
  const Tensor table = Random(2).uniform({50000, 4}).requires_grad_();
  const Tensor rows = tensor({49999, 3, 700});
  const Tensor before = table.detach().clone();
  const Tensor part = before.index_select(0, rows).requires_grad_();
  Optimizer sparse({table}, {.lr = 0.1, .weight_decay = 0.1});
  Optimizer dense({part}, {.lr = 0.1, .weight_decay = 0.1});
  std::size_t live = 0;
  for (int step = 0; step < 4; ++step) {
    sparse.zero_grad(step % 2 == 0);
    dense.zero_grad();
    embedding(table, rows, -1, false, true).sin().sum().backward();
    part.sin().sum().backward();
    CHECK((step == 0 || memory_stats().live_bytes < live + table.nbytes() / 4));
    sparse.step();
    dense.step();
    live = memory_stats().live_bytes;
  }
  CHECK_SAME(table, before.index_copy(0, rows, part.detach()));
}
