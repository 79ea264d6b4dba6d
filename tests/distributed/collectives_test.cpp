#include <sys/wait.h>
#include <unistd.h>

#include "ranks.h"

using namespace rote;
using namespace rote::test;
using namespace rote::distributed;

TEST_CASE("all_reduce combines every dtype, in any layout") {
  const Tensor all = Random(1).integers({world_size(), 3, 5}, 0, 20);
  for (const Dtype dtype : kEveryDtype) {
    INFO(to_string(dtype));
    const Tensor parts = all.to(dtype);
    for (const auto& [op, expected] :
         {std::pair(ReduceOp::Sum, parts.sum(0).to(dtype)), std::pair(ReduceOp::Min, parts.amin(0)),
          std::pair(ReduceOp::Max, parts.amax(0))}) {
      const Tensor local = Random(rank()).make_noncontiguous(parts[rank()]);
      all_reduce(local, op);
      CHECK_SAME(local, expected);
    }
  }
  const Tensor mean = all[rank()].to(kFloat64).clone().requires_grad_();
  all_reduce(mean, ReduceOp::Mean);
  CHECK_CLOSE(mean, all.to(kFloat64).mean(0), 1e-12);
}

TEST_CASE("all_reduce propagates a NaN from any rank, and accepts 0-dim and empty tensors") {
  for (const ReduceOp op : {ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Min, ReduceOp::Max}) {
    const Tensor local = ones(world_size() + 1);
    local[rank()] = NAN;
    all_reduce(local, op);
    CHECK(local.isnan().sum().item<int>() == world_size());
    all_reduce(empty({0, 3}), op);
  }
  const Tensor count = tensor(1);
  all_reduce(count);
  CHECK(count.item<int>() == world_size());
}

TEST_CASE("broadcast copies any rank's tensor into any layout") {
  for (int root = 0; root < world_size(); ++root) {
    const Tensor local = Random(rank()).make_noncontiguous(shared_randn({4, 3}, rank(), kBFloat16));
    broadcast(local, root);
    CHECK_SAME(local, shared_randn({4, 3}, root, kBFloat16));
  }
}

TEST_CASE("all_gather accepts tensors of unequal length") {
  const Tensors parts = all_gather(shared_randn({2, rank()}, rank()).t());
  const Tensors scalars = all_gather(tensor(rank()));
  REQUIRE(std::ssize(parts) == world_size());
  for (int r = 0; r < world_size(); ++r) {
    CHECK_SAME(parts[r], shared_randn({2, r}, r).t());
    CHECK_SAME(scalars[r], tensor(r));
  }
}

TEST_CASE("a tensor may be longer than one message") {
  const Tensor sequence = arange((64 << 20) / 8 + 3);
  const Tensor local = sequence + rank();
  const Tensors parts = all_gather(local);
  for (int r = 0; r < world_size(); ++r) CHECK(equal(parts[r], sequence + r));
  all_reduce(local, ReduceOp::Max);
  CHECK(equal(local, parts.back()));
  const Tensor sum = sequence.clone();
  all_reduce(sum);
  CHECK(equal(sum, sequence * world_size()));
  local.add_(rank());
  broadcast(local, 1);
  CHECK(equal(local, parts.back() + 1));
}

TEST_CASE("mismatched collectives throw on every rank, and the job continues") {
  CHECK_THROWS_CONTAINING(
      all_reduce(ones(rank() == 1 ? 4 : 3)),
      "rank 0 has all_reduce to the sum of float32[3], but rank 1 has all_reduce to the "
      "sum of float32[4]");
  CHECK_THROWS_CONTAINING(rank() == 0 ? barrier() : broadcast(ones(1)),
                          "rank 0 has barrier, but rank 1 has b");
  CHECK_THROWS_CONTAINING(broadcast(ones(1), rank()), "different calls");
  CHECK_THROWS_CONTAINING(all_gather(ones({1, rank()})), "different calls");
  CHECK_THROWS_CONTAINING(all_gather(rank() == 0 ? Tensor() : ones(1)), "an undefined tensor");
  CHECK_THROWS_CONTAINING(broadcast(ones(1), world_size()), "there is no rank");
  CHECK_THROWS_CONTAINING(all_reduce(ones(1, kInt64), ReduceOp::Mean),
                          "a mean needs floating point");
  CHECK_THROWS_CONTAINING(all_reduce(eye(2).to_row_sparse()), "needs a dense tensor");
  CHECK(std::ssize(all_gather(ones(1))) == world_size());
}

TEST_CASE("a forked child gets an error, and does not use its parent's communicator") {
  const pid_t child = fork();
  if (child == 0) _exit(capture_error_message(barrier).starts_with("a forked child") ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  barrier();
}

TEST_CASE("local ranks count the ranks of each machine") {
  const Tensor machines = tensor({local_rank() == 0 ? 1.0 : 0.0, 1.0 / local_world_size()});
  all_reduce(machines);
  const char* expected = std::getenv("ROTE_TEST_MACHINES");
  CHECK_CLOSE(machines, full(2, expected != nullptr ? std::stod(expected) : 1), 1e-6);
}
