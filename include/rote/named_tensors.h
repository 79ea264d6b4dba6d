#pragma once

#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "rote/tensor.h"

#pragma GCC visibility push(default)
namespace rote {

/// An ordered list of named tensors: a module's or optimizer's state, or the contents of a file.
class NamedTensors : public std::vector<std::pair<std::string, Tensor>> {
 public:
  using vector::vector;
  /// Constructs from a range of pairs, such as a map.
  template <class Pairs>
    requires requires(const Pairs& pairs) { value_type(*pairs.begin()); }
  NamedTensors(const Pairs& pairs) : vector(pairs.begin(), pairs.end()) {}

  bool contains(std::string_view name) const;
  /// Takes amortized constant time. Throws if no tensor is called `name`, which should be unique.
  const Tensor& at(std::string_view name) const;
  using vector::operator[];
  const Tensor& operator[](std::string_view name) const { return at(name); }

  /// Appends `others`, with `prefix` before each name.
  NamedTensors& add(std::string_view prefix, const NamedTensors& others);
  /// Returns the entries whose names start with `prefix`, with the prefix removed.
  NamedTensors under(std::string_view prefix) const;

 private:
  /// Maps hashes of names to indices. The vector changes without notice, so each hit is verified.
  /// A copy starts empty.
  struct IndexCache {
    IndexCache() = default;
    IndexCache(const IndexCache&) noexcept {}
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): stale indices are harmless.
    IndexCache& operator=(const IndexCache&) noexcept { return *this; }

    std::mutex mutex;
    std::unordered_map<std::size_t, std::size_t> indices;
    std::size_t indexed_count = 0;
  };

  const_iterator find_entry(std::string_view name) const;

  mutable IndexCache index_cache_;
};

}  // namespace rote
#pragma GCC visibility pop
