#include "train/optim/gradient_groups.h"

#include <algorithm>
#include <bit>

#include "rote/extend/builtin_attrs.h"
#include "rote/extend/call.h"

namespace rote {
namespace {

// An open-addressing set, which needs no allocation for each element.
class TensorSet {
 public:
  explicit TensorSet(std::size_t max_size) : slots_(std::bit_ceil(2 * max_size + 1), nullptr) {}

  // Returns false if `tensor` was already in the set.
  bool insert(const Tensor& tensor) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const void* key = tensor.impl();
    for (std::size_t hash = std::bit_cast<std::uint64_t>(key) * kGoldenRatio >> 32;; ++hash) {
      const void*& slot = slots_[hash & (slots_.size() - 1)];
      if (slot == nullptr || slot == key) return std::exchange(slot, key) == nullptr;
    }
  }

 private:
  SmallVector<const void*, 64> slots_;
};

}  // namespace

GradientGroups::GradientGroups(TensorList parameters) {
  // Two blocks of a kernel must not update the same elements.
  TensorSet seen(parameters.size());
  for (const Tensor& parameter : parameters) {
    Tensor grad = parameter.grad();
    if (!grad.defined() || !seen.insert(grad)) continue;
    if (grad.is_sparse()) grad = sparse_grads_.emplace_back(grad, grad.values().clone()).second;
    if (grad.numel() == 0) continue;
    auto group = std::ranges::find_if(groups_, [&](const Group& other) {
      return other[0].dtype() == grad.dtype() && other[0].device() == grad.device();
    });
    if (group == groups_.end()) {
      group = groups_.emplace(group);
      group->reserve(parameters.size());
    }
    group->push_back(std::move(grad));
  }
}

void GradientGroups::apply_in_place(const Op& op, double value,
                                    const std::function<Tensor(Device)>& get_scalar) const {
  for (const Group& group : groups_) {
    const Tensor scalar = get_scalar ? get_scalar(group[0].device()) : Tensor();
    SmallVector<Operand, 64> operands;
    for (const Tensor& grad : group) operands.push_back(grad);
    if (scalar.defined()) operands.push_back(scalar);
    call_into(op, operands, {}, MultiTensorAttrs{std::ssize(group), value});
  }
  for (const auto& [grad, values] : sparse_grads_) grad.copy_(grad.with_values(values));
}

}  // namespace rote
