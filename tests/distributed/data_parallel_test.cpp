#include <mpi.h>

#include "ranks.h"
#include "tests/support/temp_directory.h"

using namespace rote;
using namespace rote::test;
using namespace rote::distributed;

namespace {

int reductions_started = 0;

template <class Model>
Model make_seeded(std::uint64_t seed) {
  const SeedGuard seed_guard(seed);
  Model model;
  model.to(kFloat64);
  return model;
}

struct Cnn : nn::Module {
  nn::Conv2d conv = register_module("conv", nn::Conv2d(2, 4, 3));
  nn::Linear hidden = register_module("hidden", nn::Linear(16, 16));
  nn::Linear out = register_module("out", nn::Linear(16, 3));

  Tensor loss(const Tensor& images) const {
    const Tensor x = max_pool2d(conv(images), 2).relu().flatten(1);
    return out(hidden(hidden(x).tanh())).square().mean();
  }
};

struct Branches : nn::Module {
  nn::Linear left = register_module("left", nn::Linear(2, 1));
  nn::Linear right = register_module("right", nn::Linear(2, 1));
  nn::Linear unused = register_module("unused", nn::Linear(2, 1));
};

struct EmbeddingModel : nn::Module {
  nn::Embedding table = register_module("table", nn::Embedding(50, 3, {.sparse = true}));
  nn::Linear out = register_module("out", nn::Linear(3, 1));

  Tensor loss(const Tensor& words) const { return out(table(words)).square().mean(); }
};

void check_gradients_match(const nn::Module& actual, const nn::Module& expected,
                           double tolerance = 1e-12) {
  for (const auto& [name, parameter] : expected.named_parameters()) {
    INFO(name);
    const Tensor grad = actual.named_parameters()[name].grad();
    REQUIRE(grad.defined() == parameter.grad().defined());
    if (!grad.defined()) continue;
    CHECK(grad.spec() == parameter.grad().spec());
    CHECK_CLOSE(grad.to_dense(), parameter.grad().to_dense(), tolerance);
    check_same_on_all_ranks(grad);
  }
}

}  // namespace

// MPI's profiling interface lets a program intercept the library's calls.
int MPI_Iallreduce(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                   MPI_Comm comm, MPI_Request* request) {
  ++reductions_started;
  return PMPI_Iallreduce(sendbuf, recvbuf, count, datatype, op, comm, request);
}

int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request* request) {
  ++reductions_started;
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

TEST_CASE("data-parallel training matches one process on the full batch, for any split") {
  for (const int64_t bucket_bytes : {1, 600, 1 << 20}) {
    const auto single = make_seeded<Cnn>(0);
    const auto replica = make_seeded<Cnn>(rank());
    for (const Cnn& net : {single, replica}) net.to(MemoryFormat::ChannelsLast);
    const DataParallel parallel(replica, {.bucket_bytes = bucket_bytes});
    optim::Adam single_adam(single.parameters(), {.lr = 0.01});
    optim::Adam replica_adam(replica.parameters(), {.lr = 0.01});
    for (const int64_t samples : {1, 12, 12, 7, 1, 12}) {
      const Tensor images = shared_randn({samples, 2, 6, 6}, samples);
      single_adam.zero_grad();
      replica_adam.zero_grad(samples != 7);
      single.loss(images).backward();
      const Tensor local = get_local_rows(images);
      CHECK(parallel.backward(replica.loss(local), local.size(0)) == samples);
      check_gradients_match(replica, single, 1e-9);
      single_adam.step();
      replica_adam.step();
    }
    CHECK_CLOSE(replica.conv.weight, single.conv.weight, 1e-9);
    check_same_on_all_ranks(replica.conv.weight);
  }
}

TEST_CASE("the last layer's all-reduce starts before the first layer's gradients are computed") {
  const auto net = make_seeded<Branches>(0);
  const DataParallel parallel(net, {.bucket_bytes = 1});
  for (const int expected : {0, 2, 2}) {
    const Tensor activation = net.left(ones({1, 2}, kFloat64));
    int started_by_then = -1;
    activation.register_hook([&](const Tensor&) { started_by_then = reductions_started; });
    reductions_started = 0;
    parallel.backward(net.right(activation.repeat({1, 2})).sum());
    CHECK(started_by_then == expected);
  }
}

TEST_CASE("ranks may use different parameters in each step, and freeze some") {
  const auto single = make_seeded<Branches>(0);
  const auto replica = make_seeded<Branches>(0);
  const DataParallel parallel(replica, {.bucket_bytes = 1});
  for (int step = 0; step < 8; ++step) {
    const auto loss = [&](const Branches& net, int rank) {
      const Tensor x = shared_randn(2, rank).requires_grad_();
      return (((step >> (rank % 2)) & 1) == 0 ? net.left(x) : net.right(x)).square().sum();
    };
    for (const Branches& net : {single, replica}) {
      net.zero_grad();
      net.left.requires_grad_(step != 5);
    }
    for (int r = 0; r < world_size(); ++r) (loss(single, r) / world_size()).backward();
    parallel.backward(loss(replica, rank()));
    check_gradients_match(replica, single);
  }
}

TEST_CASE("gradients accumulate over local and synchronized backward passes, after user hooks") {
  const auto single = make_seeded<Cnn>(0);
  const auto replica = make_seeded<Cnn>(0);
  const DataParallel parallel(replica);
  for (const Cnn& net : {single, replica})
    net.out.bias.register_hook([](const Tensor& grad) { return grad * 3; });
  for (int pass = 0; pass < 4; ++pass) {
    const Tensor images = shared_randn({world_size(), 2, 6, 6}, pass);
    single.loss(images).backward();
    const Tensor loss = autograd::checkpoint([&](const Tensor& x) { return replica.loss(x); },
                                             get_local_rows(images));
    std::optional<NoSyncGuard> no_sync;
    if (pass % 2 == 0) no_sync.emplace(parallel);
    reductions_started = 0;
    if (pass < 3) loss.backward();
    else parallel.backward(loss);
    CHECK((reductions_started == 0) == no_sync.has_value());
  }
  check_gradients_match(replica, single);
}

TEST_CASE("a plain backward pass averages the gradients of each module that it reaches") {
  const auto single = make_seeded<Branches>(0);
  const auto replica = make_seeded<Branches>(0);
  const DataParallel left(replica.left);
  const DataParallel right(replica.right);
  const DataParallel unused(replica.unused);
  const auto compute_loss = [](const Branches& net, const Tensor& x) {
    return net.right(net.left(x).repeat({1, 2})).square().mean();
  };
  for (int step = 0; step < 4; ++step) {
    const Tensor x = shared_randn({2 * world_size(), 2}, step);
    for (const Branches& net : {single, replica}) {
      net.zero_grad();
      net.left.requires_grad_(step != 0);
    }
    compute_loss(single, x).backward();
    const Tensor loss = compute_loss(replica, get_local_rows(x));
    if (step < 3) loss.backward();
    else right.backward(loss);
    check_gradients_match(replica, single);
  }
}

TEST_CASE("passes that add to no wrapped parameter do not communicate") {
  const auto net = make_seeded<Branches>(0);
  const DataParallel parallel(net.left);
  const Tensor x = ones(2, kFloat64);
  reductions_started = 0;
  if (is_last_rank()) {
    net.right(x).sum().backward();
    CHECK_VALUES(autograd::grad(net.left(x).sum(), net.left.bias)[0], {1});
  }
  CHECK(reductions_started == 0);
  CHECK_THROWS_CONTAINING(net.left(x).sum().backward({}, {}, true), "not differentiable");
}

TEST_CASE("a checkpoint holds the gradients that all ranks have accumulated") {
  const TempDirectory directory;
  const auto net = make_seeded<Branches>(0);
  const DataParallel parallel(net);
  Checkpoint checkpoint;
  checkpoint.add("net", net);
  const NoSyncGuard no_sync(parallel);
  (2 * rank() * net.left.bias).sum().backward();
  save_checkpoint(checkpoint, directory.get_path("saved"));
  net.zero_grad();
  load_checkpoint(checkpoint, directory.get_path("saved"));
  CHECK_VALUES(net.left.bias.grad(), {world_size() - 1});
}

TEST_CASE("row-sparse gradients stay sparse, unless some rank's is dense") {
  const auto single = make_seeded<EmbeddingModel>(0);
  const auto replica = make_seeded<EmbeddingModel>(rank());
  const DataParallel parallel(replica);
  int step = 0;
  for (const int64_t samples : {9, 1, 9, 9}) {
    const bool decays = ++step == 3;
    const Tensor words = Random(step).integers({samples, 2}, 0, 12).to(kInt64);
    single.zero_grad();
    replica.zero_grad();
    single.loss(words).backward();
    const int64_t local = get_local_rows(words).size(0);
    Tensor loss = local > 0 ? replica.loss(get_local_rows(words)) : Tensor();
    if (decays) single.table.weight.sum().backward();
    if (decays && is_last_rank()) loss = loss + replica.table.weight.sum() * samples / local;
    parallel.backward(loss, local);
    check_gradients_match(replica, single);
    const Tensor grad = replica.table.weight.grad();
    REQUIRE(grad.is_sparse() == !decays);
    if (!decays) CHECK_SAME(grad.row_indices(), single.table.weight.grad().row_indices());
  }
}

TEST_CASE("parameters may have different dtypes") {
  const auto net = make_seeded<Branches>(0);
  net.left.to(kBFloat16);
  const DataParallel parallel(net);
  const Tensor x = full(2, 2 * rank());
  parallel.backward(net.left(x.to(kBFloat16)).sum() + net.right(x.to(kFloat64)).sum());
  for (const Tensor& weight : {net.left.weight, net.right.weight}) {
    CHECK(weight.grad().dtype() == weight.dtype());
    CHECK_CLOSE(weight.grad(), full({1, 2}, world_size() - 1), 1e-12);
  }
}

TEST_CASE("buffers are broadcast from rank 0, at construction and on request") {
  const nn::BatchNorm1d norm(2);
  const Tensor mean = norm.named_buffers()["running_mean"];
  mean.fill_(rank() + 5);
  const DataParallel parallel(norm);
  CHECK_VALUES(mean, {5, 5});
  mean.fill_(rank() + 7);
  parallel.broadcast_buffers();
  CHECK_VALUES(mean, {7, 7});
}

TEST_CASE("a captured step averages gradients and runs collectives") {
  const nn::Linear layer(128, 128);
  const DataParallel parallel(layer);
  const Tensor x = full({128, 128}, 0.01 * (rank() + 1));
  const auto step = [&] {
    layer.zero_grad();
    (layer(x * 2) * x).tanh().sum().backward();
    Tensor total = layer.weight.grad() * 2 + rank();
    all_reduce(total);
    return total + 1;
  };
  const Tensor expected = step();
  for (int i = 0; i < 4; ++i) CHECK(capture(step)().equal(expected));
}

TEST_CASE("the error for mismatched models names the first difference") {
  const bool is_odd = rank() == 1;
  CHECK_THROWS_CONTAINING(
      DataParallel(nn::Sequential(nn::Linear(2, 3), nn::Linear(3, is_odd ? 5 : 4))),
      "the ranks' models differ: rank 0 has parameter '1.weight', float32[4, 3], but rank "
      "1 has parameter '1.weight', float32[5, 3]");
  CHECK_THROWS_CONTAINING(DataParallel(nn::Linear(2, 3, {.bias = is_odd})),
                          "rank 1 has parameter 'bias'");
  const nn::Conv2d conv(2, 2, 3);
  if (is_odd) conv.to(MemoryFormat::ChannelsLast);
  CHECK_THROWS_CONTAINING(DataParallel(conv), "with strides [18, 1, 6, 2]");
  CHECK_THROWS_CONTAINING(DataParallel(nn::Linear(1, 1), {.bucket_bytes = 0}), "must be positive");
}

TEST_CASE("a backward pass that fails on one rank fails on all, and changes no gradient") {
  const auto net = make_seeded<Branches>(0);
  const DataParallel parallel(net, {.bucket_bytes = 1});
  const auto loss = [&](bool fails) {
    const Tensor activation = net.left(ones(2, kFloat64));
    if (fails) activation.register_hook([](const Tensor&) { throw Error("a bad batch"); });
    return net.right(activation.repeat(2)).sum();
  };
  parallel.backward(loss(false));
  CHECK_THROWS_CONTAINING(parallel.backward(loss(rank() == 1)),
                          rank() == 1 ? "a bad batch" : "backward failed on rank 1: a bad batch");
  CHECK_THROWS_CONTAINING(parallel.backward(loss(false), rank() == 1 ? -1 : 1),
                          "rank 1's weight is -1");
  CHECK(parallel.backward(loss(false), 0) == 0);
  CHECK_VALUES(net.right.bias.grad(), {1});
  parallel.backward(loss(false));
  CHECK_VALUES(net.right.bias.grad(), {2});

  const DataParallel other(net);
  CHECK_THROWS_CONTAINING((rank() == 0 ? parallel : other).backward(loss(false)),
                          "different calls");
  net.to(kFloat32);
  CHECK_THROWS_CONTAINING(parallel.backward({}), "convert the module before wrapping it");
}
