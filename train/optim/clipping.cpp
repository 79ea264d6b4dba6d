#include "base/fail.h"
#include "base/op_lookup.h"
#include "rote/creation.h"
#include "rote/extend/builtin_attrs.h"
#include "rote/grad_mode.h"
#include "rote/optim.h"
#include "train/optim/gradient_groups.h"

namespace rote::nn::utils {
namespace {

Tensor compute_norm(TensorList tensors, double norm_type) {
  SmallVector<Operand, 64> operands;
  for (const Tensor& tensor : tensors) operands.push_back(tensor);
  return call(ROTE_OP(total_norm), operands, MultiTensorAttrs{std::ssize(tensors), norm_type});
}

// The norm of the gradients' norms, on the device of the first. That equals the norm of all their
// elements, except that with a norm_type of 0 it counts the gradients that are not zero.
Tensor compute_total_norm(const std::vector<GradientGroups::Group>& groups, double norm_type) {
  if (groups.size() == 1 && norm_type != 0) return compute_norm(groups[0], norm_type);
  std::vector<Tensor> norms;
  for (const TensorList group : groups) {
    const std::size_t batch_size = norm_type == 0 ? 1 : group.size();
    for (std::size_t first = 0; first < group.size(); first += batch_size)
      norms.push_back(
          compute_norm(group.slice(first, batch_size), norm_type).to(groups[0][0].device()));
  }
  return compute_norm(stack(norms), norm_type);
}

}  // namespace

Tensor clip_grad_norm_(TensorList parameters, double max_norm, double norm_type) {
  if (!(max_norm >= 0)) fail("clip_grad_norm_: max_norm must be at least 0, not {}", max_norm);
  const NoGradGuard no_grad;
  const GradientGroups grads(parameters);
  if (grads.get_groups().empty()) return zeros({});
  Tensor total = compute_total_norm(grads.get_groups(), norm_type);
  grads.apply_in_place(ROTE_OP(clip_by_norm), max_norm,
                       [&](Device device) { return total.to(device); });
  return total;
}

void clip_grad_value_(TensorList parameters, double clip_value) {
  if (!(clip_value >= 0))
    fail("clip_grad_value_: clip_value must be at least 0, not {}", clip_value);
  const NoGradGuard no_grad;
  GradientGroups(parameters).apply_in_place(ROTE_OP(clip_by_value), clip_value);
}

}  // namespace rote::nn::utils
