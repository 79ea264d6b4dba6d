#include "runtime/dispatch/autocast.h"

#include <unordered_map>

#include "base/fail.h"
#include "rote/amp.h"
#include "runtime/dispatch/autograd_hooks.h"
#include "runtime/dispatch/modes.h"
#include "runtime/tensor/storage.h"

namespace rote {
namespace detail {
namespace {

// Both tensors are detached. Holding `source` keeps its address from being reused.
struct Conversion {
  Tensor source;
  Tensor result;
  std::uint32_t version = 0;

  /// Returns an undefined tensor unless this entry converts the current version of `input`.
  Tensor get_result(const TensorImpl& input, Dtype dtype) const {
    const bool matches = source.defined() && source.get().storage == input.storage &&
                         source.get().address == input.address && source.spec() == input.spec &&
                         version == input.storage->version.get() && result.dtype() == dtype;
    return matches ? result : Tensor();
  }
};

class ConversionCache {
 public:
  /// Returns the only slot that can hold the conversion of `input`.
  Conversion& find_slot(const TensorImpl& input, bool is_parameter) {
    if (!is_parameter) return latest_result_;
    if (parameters_.contains(input.storage)) return parameters_[input.storage];
    // A long-lived guard must not keep the leaves that the program has dropped.
    added_bytes_ += input.storage->bytes;
    if (added_bytes_ > kept_bytes_) {
      std::erase_if(parameters_, [](const auto& entry) {
        return !entry.second.source.defined() || entry.first->state.has_one_handle();
      });
      added_bytes_ = kept_bytes_ = 0;
      for (const auto& [storage, conversion] : parameters_) kept_bytes_ += storage->bytes;
    }
    return parameters_[input.storage];
  }

  void drop(const Storage& storage) {
    parameters_.erase(&storage);
    if (latest_result_.source.defined() && latest_result_.source.get().storage == &storage)
      latest_result_ = {};
  }

 private:
  std::unordered_map<const Storage*, Conversion> parameters_;
  Conversion latest_result_;
  std::size_t kept_bytes_ = 0;
  std::size_t added_bytes_ = 0;
};

// Owned by the outermost AutocastGuard. Null until the first cached conversion.
constinit thread_local ConversionCache* conversions = nullptr;

}  // namespace

Tensor convert_for_autocast(const Tensor& input, Dtype dtype) {
  const TensorImpl& impl = input.get();
  // A frozen parameter keeps its node. A write through a pointer does not change the version.
  if (dtype == kFloat32 || impl.root().node == nullptr || input.is_sparse() ||
      impl.storage->state.has(StorageState::kExposed))
    return input.to(dtype);
  if (conversions == nullptr) conversions = new ConversionCache;
  const auto find_slot = [&]() -> Conversion& {
    return conversions->find_slot(impl, is_rooted_in_leaf(impl));
  };
  Tensor result = find_slot().get_result(impl, dtype);
  if (!result.defined()) {
    find_slot() = {};  // Frees the stale values first.
    Tensor source = input.detach();
    result = source.to(dtype);
    find_slot() = {std::move(source), result, impl.storage->version.get()};
  }
  if (!grad_enabled || !input.requires_grad()) return result;
  // Each use gets its own node, so that gradients accumulate in the input's dtype.
  return record_linear(input, result,
                       [](const Tensor& grad, std::size_t, const TensorSpec&) { return grad; });
}

void drop_conversions(const Storage& storage) {
  if (conversions != nullptr) conversions->drop(storage);
}

}  // namespace detail

AutocastGuard::AutocastGuard(std::optional<Dtype> dtype) : previous_(detail::autocast) {
  if (dtype && dtype != kFloat16 && dtype != kBFloat16)
    fail("AutocastGuard: the dtype must be bfloat16 or float16, not {}", *dtype);
  detail::autocast = !dtype ? 0 : dtype == kFloat16 ? 1 : 2;
}

AutocastGuard::~AutocastGuard() {
  if (previous_ == 0 && detail::autocast != 0) delete std::exchange(detail::conversions, nullptr);
  detail::autocast = previous_;
}

std::optional<Dtype> autocast_dtype() {
  return detail::autocast == 0 ? std::nullopt
                               : std::optional(detail::autocast == 1 ? kFloat16 : kBFloat16);
}

}  // namespace rote
