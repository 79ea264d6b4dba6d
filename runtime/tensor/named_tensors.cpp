#include "rote/named_tensors.h"

#include <algorithm>

#include "base/fail.h"

namespace rote {

NamedTensors::const_iterator NamedTensors::find_entry(std::string_view name) const {
  constexpr std::size_t kMaxScannedSize = 16;
  const auto scan = [&] { return std::ranges::find(*this, name, &value_type::first); };
  if (size() <= kMaxScannedSize) return scan();

  const std::hash<std::string_view> hash;
  auto& [mutex, indices, indexed_count] = index_cache_;
  const std::scoped_lock lock(mutex);
  for (; indexed_count < size(); ++indexed_count)
    indices.try_emplace(hash((*this)[indexed_count].first), indexed_count);
  if (const auto hit = indices.find(hash(name));
      hit != indices.end() && hit->second < size() && (*this)[hit->second].first == name)
    return begin() + static_cast<difference_type>(hit->second);
  const auto found = scan();
  if (found != end()) {  // The cache is stale.
    indices.clear();
    indexed_count = 0;
  }
  return found;
}

bool NamedTensors::contains(std::string_view name) const { return find_entry(name) != end(); }

const Tensor& NamedTensors::at(std::string_view name) const {
  const auto found = find_entry(name);
  if (found == end()) fail("there is no tensor named '{}' among the {} entries", name, size());
  return found->second;
}

NamedTensors& NamedTensors::add(std::string_view prefix, const NamedTensors& others) {
  for (const auto& [name, tensor] : NamedTensors(others))
    emplace_back(std::string(prefix) + name, tensor);
  return *this;
}

NamedTensors NamedTensors::under(std::string_view prefix) const {
  NamedTensors found;
  for (const auto& [name, tensor] : *this) {
    if (name.starts_with(prefix)) found.emplace_back(name.substr(prefix.size()), tensor);
  }
  return found;
}

}  // namespace rote
