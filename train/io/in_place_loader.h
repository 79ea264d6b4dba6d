// Copies loaded tensors into existing ones, so that a model's weights are in memory once.
#pragma once

#include <unordered_map>

#include "base/file.h"
#include "rote/named_tensors.h"

namespace rote::io {

/// Returns a tensor with the dtype and the shape of `tensor`, which holds one element.
Tensor make_placeholder(const Tensor& tensor);

class InPlaceLoader {
 public:
  InPlaceLoader() = default;
  explicit InPlaceLoader(const NamedTensors& targets) { add_targets("", targets); }

  void add_targets(const std::string& prefix, const NamedTensors& targets);
  /// Returns the target called `name`, or `source` if there is none.
  Tensor copy_to_target(const std::string& name, const Tensor& source);
  /// Runs `action`. Its errors name `path`, and say if a target has already been modified.
  void report_partial_load(const std::string& path, const std::function<void()>& action) const;

 private:
  std::unordered_map<std::string, Tensor> targets_;
  std::size_t copy_count_ = 0;
};

}  // namespace rote::io
