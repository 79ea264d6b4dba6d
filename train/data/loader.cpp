#include <mutex>
#include <optional>

#include "base/fail.h"
#include "rote/amp.h"
#include "rote/data.h"
#include "rote/grad_mode.h"
#include "train/data/worker_pool.h"

namespace rote::data {

int64_t Samples::size() const {
  if (data.size(0) != target.size(0))
    fail("there must be one target for each sample: data is {}, target is {}", data.spec(),
         target.spec());
  return data.size(0);
}

Samples Samples::get_batch(const Tensor& indices) const {
  return {data.index_select(0, indices.to(data.device())),
          target.index_select(0, indices.to(target.device()))};
}

struct Passes::Shared {
  struct Position {
    int64_t seed = 0;
    int64_t batches_yielded = -1;  ///< Negative between epochs.
  };

  int64_t dataset_size;
  LoaderOptions options;
  Fetch fetch;
  std::mutex mutex = {};  ///< Guards the members below.
  int64_t passes = 0;
  Position loaded_position = {};  ///< Where the next loop starts.
  /// The positions of the loops in progress. The one that has advanced last is at the back.
  std::vector<const Position*> loop_positions = {};

  Tensor make_indices(std::uint64_t epoch_seed) const {
    const SeedGuard seed_guard(epoch_seed, ~0UL);
    if (!options.sampler) return options.shuffle ? randperm(dataset_size) : arange(dataset_size);
    Tensor indices = options.sampler(dataset_size).to(kCPU, kInt64).flatten().contiguous();
    if (!((indices >= 0) & (indices < dataset_size)).all().item<bool>())
      fail<IndexError>("Loader: the sampler returned an index outside the range [0, {})",
                       dataset_size);
    return indices;
  }

  int64_t count_batches(int64_t samples) const {
    return samples / options.batch_size +
           (options.drop_last || samples % options.batch_size == 0 ? 0 : 1);
  }
};

// One epoch. Worker threads prefetch up to two batches each.
class Passes::Pass {
 public:
  Pass(std::shared_ptr<Shared> shared, Shared::Position position)
      : shared_(std::move(shared)),
        seed_(position.seed),
        indices_(shared_->make_indices(seed_)),
        position_(position) {
    if (shared_->options.workers > 0) workers_.emplace(shared_->options.workers);
  }

  ~Pass() {
    const std::scoped_lock lock(shared_->mutex);
    std::erase(shared_->loop_positions, &position_);
  }
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  std::shared_ptr<void> next() {
    const int64_t batch = position_.batches_yielded;
    const int64_t remaining_count = shared_->count_batches(indices_.numel()) - batch;
    advance_position(remaining_count > 0);
    if (remaining_count <= 0) return nullptr;
    if (!workers_) return load_batch(batch);
    workers_->resume();
    while (std::ssize(results_) < std::min<int64_t>(remaining_count, 2 * shared_->options.workers))
      results_.push_back(workers_->submit(WorkerPool::Task(
          [this, index = batch + std::ssize(results_)] { return load_batch(index); })));
    auto result = std::move(results_.front());
    results_.pop_front();
    return result.get();
  }

 private:
  void advance_position(bool has_batch) {
    const std::scoped_lock lock(shared_->mutex);
    shared_->loaded_position = {};
    std::erase(shared_->loop_positions, &position_);
    if (has_batch) {
      ++position_.batches_yielded;
      shared_->loop_positions.push_back(&position_);
    } else {
      ++shared_->passes;
    }
  }

  // Sets grad mode, autocast and the RNG seed, so that the batch is the same on any thread.
  std::shared_ptr<void> load_batch(int64_t batch) const {
    const NoGradGuard no_grad;
    const AutocastGuard no_autocast(std::nullopt);
    const SeedGuard seed_guard(~seed_, batch);
    const int64_t first = batch * shared_->options.batch_size;
    return shared_->fetch(indices_.slice(0, first, first + shared_->options.batch_size), seed_,
                          first);
  }

  std::shared_ptr<Shared> shared_;
  std::uint64_t seed_;
  Tensor indices_;
  Shared::Position position_;
  std::deque<std::future<std::shared_ptr<void>>> results_;
  std::optional<WorkerPool> workers_;  // Last, so that they are joined first.
};

Passes::Passes(int64_t set_size, LoaderOptions options, Fetch fetch) {
  if (options.batch_size < 1)
    fail("Loader: batch_size is {}, but must be positive", options.batch_size);
  if (options.workers < 0 || options.workers > 1024)
    fail("Loader: workers is {}, but must be from 0 to 1,024", options.workers);
  if (options.shuffle && options.sampler)
    fail("Loader: shuffle and sampler are mutually exclusive");
  shared_ = std::make_shared<Shared>(set_size, std::move(options), std::move(fetch));
}

int64_t Passes::size() const {
  return shared_->count_batches(shared_->options.sampler ? shared_->make_indices(0).numel()
                                                         : shared_->dataset_size);
}

int64_t Passes::passes() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->passes;
}

std::function<std::shared_ptr<void>()> Passes::start() const {
  std::unique_lock lock(shared_->mutex);
  Shared::Position position = std::exchange(shared_->loaded_position, {});
  lock.unlock();
  if (position.batches_yielded < 0) position = {randint(INT64_MAX, {}).item<int64_t>(), 0};
  return [pass = std::make_shared<Pass>(shared_, position)] { return pass->next(); };
}

NamedTensors Passes::state_dict() const {
  std::unique_lock lock(shared_->mutex);
  const Shared::Position position =
      shared_->loop_positions.empty() ? shared_->loaded_position : *shared_->loop_positions.back();
  lock.unlock();
  return {{"passes", tensor(passes())},
          {"seed", tensor(position.seed)},
          {"batches_given", tensor(position.batches_yielded)},
          {"samples", tensor(shared_->dataset_size)},
          {"batch_size", tensor(shared_->options.batch_size)}};
}

void Passes::load_state_dict(const NamedTensors& saved) const {
  const auto read = [&](std::string_view name) { return saved.at(name).item<int64_t>(); };
  const auto [passes, seed, batches_yielded] =
      std::tuple(read("passes"), read("seed"), read("batches_given"));
  if (batches_yielded >= 0 && (read("samples") != shared_->dataset_size ||
                               read("batch_size") != shared_->options.batch_size))
    fail(
        "Loader: the saved position is within {} samples in batches of {}, not {} in batches of {}",
        read("samples"), read("batch_size"), shared_->dataset_size, shared_->options.batch_size);
  const std::scoped_lock lock(shared_->mutex);
  shared_->passes = passes;
  shared_->loaded_position = {seed, batches_yielded};
  shared_->loop_positions.clear();
}

}  // namespace rote::data
