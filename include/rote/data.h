// Datasets and batch loading. A dataset is any type with `size()` and `get(index)`; `get` may
// return any type and must be thread-safe.
#pragma once

#include <functional>
#include <iterator>
#include <memory>

#include "rote/creation.h"
#include "rote/named_tensors.h"
#include "rote/random.h"

#pragma GCC visibility push(default)
namespace rote::data {

/// A sample and its target, or many stacked along dimension 0: a batch or a dataset.
struct Samples {
  Tensor data;
  Tensor target;

  Samples to(Device device, bool non_blocking = false) const {
    return {data.to(device, non_blocking), target.to(device, non_blocking)};
  }
  Samples pin_memory() const { return {data.pin_memory(), target.pin_memory()}; }
  int64_t size() const;
  Samples get(int64_t index) const { return {data[index].clone(), target[index].clone()}; }
  /// If a dataset defines `get_batch`, the loader calls it instead of `get` for each sample.
  Samples get_batch(const Tensor& indices) const;
};

template <class Set, class Transform>
struct Mapped {
  Set set;
  Transform transform;

  auto size() const { return set.size(); }
  auto get(int64_t index) const { return transform(set.get(index)); }
};

/// Applies `transform` to each sample. In a loader, the random numbers that `transform` takes from
/// Rote's generator depend only on the epoch's seed and the sample's position in the epoch.
template <class Set, class Transform>
Mapped<Set, Transform> map(Set set, Transform transform) {
  return {std::move(set), std::move(transform)};
}

/// Stacks tensors and scalars, including members of Samples and pairs. Other types stay a vector.
struct Collate {
  template <class Sample>
  auto operator()(std::vector<Sample> samples) const {
    const auto collate_member = [&](auto member) {
      std::vector<std::remove_cvref_t<decltype(samples[0].*member)>> values;
      values.reserve(samples.size());
      for (Sample& sample : samples) values.push_back(std::move(sample.*member));
      return (*this)(std::move(values));
    };
    if constexpr (std::same_as<Sample, Tensor>) return stack(samples);
    else if constexpr (Number<Sample>) return tensor(samples);
    else if constexpr (std::same_as<Sample, Samples>)
      return Samples{collate_member(&Samples::data), collate_member(&Samples::target)};
    else if constexpr (requires { &Sample::second; })
      return std::pair(collate_member(&Sample::first), collate_member(&Sample::second));
    else return samples;
  }
};

/// Returns the indices for one epoch over a dataset of `size` samples. May use Rote's generator.
using Sampler = std::function<Tensor(int64_t size)>;

struct LoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;  ///< Reshuffles every epoch; reproducible with `manual_seed`.
  bool drop_last = false;
  Sampler sampler = {};
  int workers = 0;          ///< Prefetch threads. The batches do not depend on the count.
  bool pin_memory = false;  ///< For batches that have `pin_memory()`, and pairs of such.
};

/// The type-independent base class of Loader. A pass is one epoch.
class Passes {
 public:
  /// Returns the number of batches per epoch.
  int64_t size() const;
  /// Returns the number of completed epochs.
  int64_t passes() const;

  /// The position of the loop in progress, if any. After a mid-epoch state is loaded, the next loop
  /// finishes that epoch.
  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& saved) const;

 protected:
  /// Builds one batch. Sample i is read under `SeedGuard(seed, first + i)`.
  using Fetch = std::function<std::shared_ptr<void>(const Tensor& indices, std::uint64_t seed,
                                                    int64_t first)>;

  Passes(int64_t set_size, LoaderOptions options, Fetch fetch);
  /// Starts an epoch. Each call of the returned function yields a batch, or null after the last.
  std::function<std::shared_ptr<void>()> start() const;

 private:
  struct Shared;
  class Pass;
  std::shared_ptr<Shared> shared_;
};

/// A range of batches.
template <class Batch>
class Loader : public Passes {
 public:
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(std::function<std::shared_ptr<void>()> next)
        : next_(std::move(next)), batch_(next_()) {}
    Batch& operator*() const { return *static_cast<Batch*>(batch_.get()); }
    Iterator& operator++() { return batch_ = next_(), *this; }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const { return batch_ == nullptr; }

   private:
    std::function<std::shared_ptr<void>()> next_;
    std::shared_ptr<void> batch_;
  };

  template <class Set = Samples, class CollateFn = Collate>
  explicit Loader(const Set& set, const LoaderOptions& options = {}, const CollateFn& collate = {})
      : Passes(static_cast<int64_t>(set.size()), options,
               [set = prepare_dataset(set), collate = collate, pins = options.pin_memory](
                   const Tensor& indices, std::uint64_t seed, int64_t first) {
                 Batch batch = fetch_batch(set, collate, indices, seed, first);
                 if (pins) pin(batch);
                 return std::make_shared<Batch>(std::move(batch));
               }) {}

  Iterator begin() const { return Iterator(start()); }
  static std::default_sentinel_t end() { return {}; }

 private:
  // Makes the tensors contiguous up front, so that no batch has to copy the entire dataset.
  template <class Set>
  static Set prepare_dataset(const Set& set) {
    if constexpr (std::same_as<Set, Samples>)
      return {set.data.contiguous(), set.target.contiguous()};
    else return set;
  }

  template <class Set, class CollateFn>
  static Batch fetch_batch(const Set& set, const CollateFn& collate, const Tensor& indices,
                           std::uint64_t seed, int64_t first) {
    if constexpr (std::same_as<CollateFn, Collate> && requires { set.get_batch(indices); }) {
      return set.get_batch(indices);
    } else {
      std::vector<decltype(set.get(0))> samples;
      for (int64_t i = 0; i < indices.numel(); ++i) {
        const SeedGuard seed_guard(seed, first + i);
        samples.push_back(set.get(indices.transient_data_ptr<int64_t>()[i]));
      }
      return collate(std::move(samples));
    }
  }

  template <class T>
  static void pin(T& batch) {
    if constexpr (requires { batch.pin_memory(); }) batch = batch.pin_memory();
    else if constexpr (requires { batch.second; }) pin(batch.first), pin(batch.second);
  }
};

template <class Set = Samples, class CollateFn = Collate>
Loader(const Set& set, const LoaderOptions& = {}, const CollateFn& = {})
    -> Loader<std::invoke_result_t<CollateFn, std::vector<decltype(set.get(0))>>>;

// Readers.

/// Reads an IDX file, gzipped or not, of at most 16 dimensions and 16 GiB.
Tensor read_idx(const std::string& path);

enum class Split : std::uint8_t { Train, Test };

/// Reads one split of MNIST, Fashion-MNIST or KMNIST from a directory with the published files,
/// gzipped or not: float32 images [count, 1, height, width] in [0, 1], and int64 labels.
Samples read_mnist(const std::string& directory, Split split);

struct LibsvmOptions {
  bool zero_based = false;
  int64_t num_features = 0;  ///< By default, inferred from the file.
};

/// Reads a LIBSVM file, gzipped or not: a float32 CSR matrix, and a label for each row, which is
/// float32 unless that would round an integer.
Samples read_libsvm(const std::string& path, const LibsvmOptions& options = {});

/// Reads a PNG or JPEG file of at most 2^28 pixels, with any extension, as uint8 [3, height,
/// width].
Tensor read_image(const std::string& path);
/// `image` has shape [1 or 3, height, width], and is uint8 or floating point in [0, 1].
void write_png(const Tensor& image, const std::string& path);

/// A dataset with one class per subdirectory of `root`, searched recursively for images. A sample
/// is float32 [3, height, width] in [0, 1], and its target is the class index.
class ImageFolder {
 public:
  explicit ImageFolder(const std::string& root);

  /// In alphabetical order.
  const std::vector<std::string>& classes() const { return classes_; }
  int64_t size() const { return std::ssize(files_); }
  Samples get(int64_t index) const;

 private:
  std::vector<std::string> classes_;
  std::vector<std::pair<std::string, int64_t>> files_;
};

}  // namespace rote::data
#pragma GCC visibility pop
