// Saving and loading tensors, checkpoints and loss curves.
#pragma once

#include <functional>
#include <memory>

#include "rote/creation.h"
#include "rote/nn/module.h"

#pragma GCC visibility push(default)
namespace rote {

/// Loads tensors in the format that the extension of `path` selects: .safetensors, .index.json
/// (sharded safetensors), .npy, .npz, or PyTorch's and LibTorch's .pt, .pth, .bin or .ckpt. A
/// checkpoint may have any name. The tensors own their memory. Never executes code from the file.
NamedTensors load(const std::string& path);

struct SaveOptions {
  bool compress = false;                   ///< For .npz.
  int64_t shard_bytes = int64_t{2} << 30;  ///< For .index.json.
};

/// Saves as .safetensors, .index.json, .npy or .npz. An existing file stays intact until the new
/// one is complete.
void save(const NamedTensors& tensors, const std::string& path, const SaveOptions& options = {});

/// Saves and restores the RNG state and the objects passed to `add`, which must outlive the
/// Checkpoint.
class Checkpoint {
 public:
  /// Adds a module, an arithmetic value, or any object with `state_dict` and `load_state_dict`,
  /// such as an optimizer, a schedule, a scaler or a loader.
  template <class Object>
  Checkpoint& add(std::string name, Object& object) {
    if constexpr (std::is_arithmetic_v<Object>) {
      return add(
          {std::move(name),
           [&object] {
             return NamedTensors{
                 {"value", tensor(object, std::is_floating_point_v<Object> ? kFloat64 : kInt64)}};
           },
           [&object](const NamedTensors& saved) { object = saved.at("value").item<Object>(); }});
    } else {
      Entry entry = {std::move(name), [&object] { return object.state_dict(); },
                     [&object](const NamedTensors& saved) { object.load_state_dict(saved); }};
      if constexpr (std::derived_from<Object, nn::Module>)
        entry.check = [&object](const NamedTensors& saved) { object.check_state_dict(saved); };
      return add(std::move(entry));
    }
  }

  /// Adds a dense or sparse tensor. `load` replaces the tensor.
  Checkpoint& add(std::string name, Tensor& object);

  /// Writes a safetensors file, regardless of the extension. Replaces an existing file atomically.
  /// It includes the gradients that the objects' parameters have.
  void save(const std::string& path) const;
  /// Reads and checks the file before it modifies any object. The file may contain additional
  /// entries.
  void load(const std::string& path) const;

 private:
  struct Entry {
    std::string name;
    std::function<NamedTensors()> get;
    std::function<void(const NamedTensors&)> set;
    std::function<void(const NamedTensors&)> check = {};  ///< If this passes, so does `set`.
  };

  Checkpoint& add(Entry entry);

  std::vector<Entry> entries_;
};

/// Writes scalar summaries for `tensorboard --logdir DIRECTORY`. Each point is in the file when
/// `add_scalar` returns. Thread-safe.
class SummaryWriter {
 public:
  explicit SummaryWriter(const std::string& directory);
  void add_scalar(std::string_view tag, double value, int64_t step) const;

 private:
  class File;
  std::shared_ptr<File> file_;
};

}  // namespace rote
#pragma GCC visibility pop
