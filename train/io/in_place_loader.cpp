#include "train/io/in_place_loader.h"

#include "rote/grad_mode.h"

namespace rote::io {

Tensor make_placeholder(const Tensor& tensor) {
  return tensor.defined() ? empty({}, tensor.dtype()).expand(tensor.sizes()) : tensor;
}

void InPlaceLoader::add_targets(const std::string& prefix, const NamedTensors& targets) {
  for (const auto& [name, tensor] : targets) targets_.emplace(prefix + name, tensor);
}

Tensor InPlaceLoader::copy_to_target(const std::string& name, const Tensor& source) {
  const auto found = targets_.find(name);
  if (found == targets_.end()) return source;
  const Tensor& target = found->second;
  if (source.sizes() != target.sizes())
    fail("'{}' has changed to {} since it was checked", name, source.spec());
  const NoGradGuard no_grad;
  target.copy_(source);
  ++copy_count_;
  return target;
}

void InPlaceLoader::report_partial_load(const std::string& path,
                                        const std::function<void()>& action) const {
  with_path_context("load", path, [&] {
    try {
      action();
    } catch (const std::exception& error) {
      if (copy_count_ == 0) throw;
      fail("the module is partly loaded, and must be loaded again before it is used: {}",
           error.what());
    }
  });
}

}  // namespace rote::io
