// Data-parallel training over processes launched by `mpirun`, in librote_distributed. The first
// call initializes the process group. All ranks must make the same calls in the same order, from
// one thread at a time; otherwise every rank throws an Error that describes the mismatch.
#pragma once

#include <memory>

#include "rote/data.h"
#include "rote/files.h"
#include "rote/nn/module.h"

#pragma GCC visibility push(default)
namespace rote::distributed {

/// Without `mpirun`, a program is rank 0 of 1.
int rank();
int world_size();
/// The rank and world size among the processes on this machine.
int local_rank();
int local_world_size();

enum class ReduceOp : std::uint8_t { Sum, Mean, Min, Max };

// Collectives take dense tensors and are not differentiable. CUDA tensors use NCCL asynchronously.

void all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::Sum);
void broadcast(const Tensor& tensor, int root = 0);
/// Returns every rank's tensor. The sizes of dimension 0 may differ.
std::vector<Tensor> all_gather(const Tensor& tensor);
/// Blocks until all ranks arrive. Does not synchronize the GPU.
void barrier();

namespace detail {
class Replica;
}

struct DataParallelOptions {
  /// Gradients are reduced once a bucket reaches this size (for the first bucket, at most 512 KiB).
  int64_t bucket_bytes = int64_t{25} << 20;
};

/// Keeps the replicas of a module identical across ranks. While it exists, a backward pass that
/// reaches the module's parameters is a collective, which sets each `grad()` to the mean over
/// ranks.
class DataParallel {
 public:
  /// Checks that all ranks have the same model, and broadcasts rank 0's parameters and buffers.
  explicit DataParallel(const nn::Module& module, const DataParallelOptions& options = {});

  /// Runs `loss.backward()` and sets each parameter's `grad()` to the weighted mean over ranks. For
  /// a mean loss, `weight` is the number of samples; if it is zero, `loss` is ignored. Returns the
  /// sum of the weights. A failure on one rank throws on all, and leaves those `grad()` unchanged.
  double backward(const Tensor& loss, double weight = 1) const;

  /// Broadcasts rank 0's buffers again, such as batch norm statistics before evaluation.
  void broadcast_buffers() const;

 private:
  friend class NoSyncGuard;

  std::shared_ptr<detail::Replica> replica_;
};

/// Within the guard's scope, `loss.backward()` accumulates the module's gradients without
/// communication. The next pass outside it averages all that `grad()` holds.
class NoSyncGuard {
 public:
  explicit NoSyncGuard(const DataParallel& parallel);
  ~NoSyncGuard();
  NoSyncGuard(const NoSyncGuard&) = delete;
  NoSyncGuard& operator=(const NoSyncGuard&) = delete;

 private:
  std::shared_ptr<detail::Replica> replica_;
};

/// Rank 0 writes the file, including every rank's RNG state. Gradients from under a NoSyncGuard are
/// averaged first. On failure, all ranks throw.
void save_checkpoint(const Checkpoint& checkpoint, const std::string& path);
/// Rank 0 reads the file, which may be from any world size, and broadcasts it. Returns false if the
/// file does not exist.
bool load_checkpoint(const Checkpoint& checkpoint, const std::string& path);

/// Returns this rank's range [first, end) of `count` items. Lower ranks get the remainder.
std::pair<int64_t, int64_t> share_of(int64_t count);

namespace detail {

/// Checks that all ranks' loaders match, then calls `start` with rank 0's RNG state.
void start_epoch_on_all_ranks(const data::Passes& loader, const std::function<void()>& start);

/// A dataset whose `get_batch` returns this rank's shard of the requested indices.
template <class Set, class CollateFn>
struct ShardedDataset {
  using Sample = decltype(std::declval<const Set&>().get(0));
  using Batch = std::invoke_result_t<CollateFn, std::vector<Sample>>;
  static constexpr bool kStacks = std::same_as<CollateFn, data::Collate>;

  Set set;
  CollateFn collate;

  auto size() const { return set.size(); }

  Batch get_batch(const Tensor& indices) const {
    const auto [first, end] = share_of(indices.numel());
    if constexpr (kStacks && requires { set.get_batch(indices); }) {
      return set.get_batch(indices.slice(0, first, end));
    } else {
      // An empty shard takes its shape from one sample.
      if constexpr (kStacks) {
        if (first == end) return make_empty_batch(collate_range(indices, 0, 1));
      }
      return collate_range(indices, first, end);
    }
  }

  Batch collate_range(const Tensor& indices, int64_t first, int64_t end) const {
    const auto seed = randint(INT64_MAX, {}).item<int64_t>();
    std::vector<Sample> samples;
    for (int64_t i = first; i < end; ++i) {
      const SeedGuard seed_guard(seed, i);
      samples.push_back(set.get(indices.transient_data_ptr<int64_t>()[i]));
    }
    return collate(std::move(samples));
  }

  template <class T>
  static T make_empty_batch(const T& batch) {
    if constexpr (std::same_as<T, Tensor>) return batch.slice(0, 0, 0);
    else if constexpr (std::same_as<T, data::Samples>)
      return {make_empty_batch(batch.data), make_empty_batch(batch.target)};
    else if constexpr (requires { batch.second; })
      return {make_empty_batch(batch.first), make_empty_batch(batch.second)};
    else return {};
  }
};

}  // namespace detail

/// A loader that yields this rank's shard of every batch, so `batch_size` is the global batch size.
/// The order follows rank 0's seed. No sample is repeated, so a shard may be empty.
template <class Batch>
class ShardedLoader : public data::Loader<Batch> {
 public:
  template <class Set = data::Samples, class CollateFn = data::Collate>
  explicit ShardedLoader(const Set& set, const data::LoaderOptions& options = {},
                         const CollateFn& collate = {})
      : data::Loader<Batch>(detail::ShardedDataset<Set, CollateFn>{prepare_dataset(set), collate},
                            options) {}

  /// A collective: all ranks must call `begin` for each epoch.
  auto begin() const {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    std::optional<typename data::Loader<Batch>::Iterator> first;
    detail::start_epoch_on_all_ranks(*this, [&] { first = data::Loader<Batch>::begin(); });
    return *std::move(first);
  }

 private:
  template <class Set>
  static Set prepare_dataset(const Set& set) {
    return set;
  }
  static data::Samples prepare_dataset(const data::Samples& set) {
    return {set.data.contiguous(), set.target.contiguous()};
  }
};

template <class Set = data::Samples, class CollateFn = data::Collate>
ShardedLoader(const Set& set, const data::LoaderOptions& = {}, const CollateFn& = {})
    -> ShardedLoader<typename detail::ShardedDataset<Set, CollateFn>::Batch>;

}  // namespace rote::distributed
#pragma GCC visibility pop
