// The emulator's representation of cuDNN descriptors, and the graph interpreter.
#pragma once

#include <cudnn.h>

#include <cstring>

#include "machine.h"

namespace cuda_emulator {

struct Descriptor {
  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::vector<std::byte>> values = {};
  std::map<cudnnBackendAttributeName_t, std::vector<Descriptor>> children = {};
  std::shared_ptr<void> real_handle = {};  ///< Null if the real library needs a GPU to create it.

  bool has(cudnnBackendAttributeName_t name) const {
    return children.contains(name) || values.contains(name);
  }
  const Descriptor& get_child(cudnnBackendAttributeName_t name) const {
    require(children.contains(name), "a required descriptor attribute is not set");
    return children.at(name).at(0);
  }
  template <class T = std::int64_t>
  std::vector<T> list(cudnnBackendAttributeName_t name) const {
    require(values.contains(name), "a required value attribute is not set");
    std::vector<T> all(values.at(name).size() / sizeof(T));
    std::memcpy(all.data(), values.at(name).data(), all.size() * sizeof(T));
    return all;
  }
  template <class T = std::int64_t>
  T value(cudnnBackendAttributeName_t name) const {
    return list<T>(name).at(0);
  }
};

/// `addresses` is keyed by tensor id.
void run_graph(Work& work, const Descriptor& graph, const std::map<std::int64_t, void*>& addresses,
               bool rounds_to_tf32);

}  // namespace cuda_emulator
