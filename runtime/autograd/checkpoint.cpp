#include "runtime/autograd/checkpoint.h"

#include <cmath>

#include "base/fail.h"
#include "base/scoped_value.h"
#include "rote/creation.h"
#include "rote/extend/call.h"
#include "rote/functions.h"
#include "rote/grad_mode.h"
#include "runtime/autograd/saved.h"

namespace rote {
namespace detail {
namespace {

constinit thread_local bool recomputing = false;

// Sums the elements whose indices are equal modulo a prime. Unlike a plain sum, this changes with a
// softmax's or a norm's output too.
Tensor compute_checksum(const Tensor& output) {
  constexpr std::int64_t kColumnCount = 251;
  if (!output.defined() || !output.is_floating_point() || output.is_sparse()) return {};
  const Dtype dtype = get_opmath_dtype(output.dtype());
  const Tensor values = output.detach().reshape(-1);
  const std::int64_t row_count = values.numel() / kColumnCount;
  const Tensor rows = values.slice(0, 0, row_count * kColumnCount).view({row_count, kColumnCount});
  return cat({rows.sum(0, false, dtype), values.slice(0, row_count * kColumnCount).to(dtype)});
}

// The tolerance allows for kernels that add in a different order. On a GPU the check does not
// synchronize, and a failure is reported at the next synchronization.
void require_same_values(const Tensor& recomputed, const Tensor& checksum) {
  const Tensor actual = compute_checksum(recomputed);
  Tensor is_same = tensor(actual.defined() == checksum.defined());
  if (actual.defined() && checksum.defined()) {
    const double tolerance = std::sqrt(std::ldexp(1.0, -get_traits(recomputed.dtype()).digits)) / 4;
    is_same = actual.spec() != checksum.spec()
                  ? tensor(false)
                  : ((actual - checksum).norm() > checksum.norm() * tolerance).logical_not();
  }
  call("require", is_same,
       {{"op", "checkpoint"},
        {"message",
         "the recomputed outputs differ from those of the forward pass; a value that the function "
         "reads has changed"}});
}

std::vector<std::int64_t> get_versions(const std::vector<Tensor>& tensors) {
  std::vector<std::int64_t> versions;
  versions.reserve(tensors.size());
  for (const Tensor& tensor : tensors) versions.push_back(tensor.defined() ? tensor._version() : 0);
  return versions;
}

}  // namespace

constinit thread_local Checkpoint* current_checkpoint = nullptr;

Checkpoint::Checkpoint(autograd::Function::Forward function, std::vector<Tensor> inputs)
    : function_(std::move(function)),
      inputs_(std::move(inputs)),
      input_versions_(get_versions(inputs_)) {}

std::vector<Tensor> Checkpoint::run(bool is_recompute) {
  const ScopedValue current(current_checkpoint, this);
  const ScopedValue instance_flag(is_recomputing_, is_recompute);
  const ScopedValue thread_flag(recomputing, recomputing || is_recompute);
  const RngReplayGuard rng_replay(rng_streams_, is_recompute);
  const AutoGradMode grad_mode(true);
  const AutocastGuard autocast_guard(autocast_);
  std::vector<Tensor> outputs = function_(inputs_);
  if (get_versions(inputs_) != input_versions_) {
    inputs_.clear();  // A modified input's grad_fn would form a reference cycle.
    fail("checkpoint: the function modified an input in place");
  }
  const AutocastGuard no_autocast(std::nullopt);
  if (is_recompute && outputs.size() != checksums_.size())
    fail("checkpoint: recomputation returned {} tensors, but the forward pass returned {}",
         outputs.size(), checksums_.size());
  for (std::size_t o = 0; o < outputs.size(); ++o) {
    if (is_recompute) require_same_values(outputs[o], checksums_[o]);
    else checksums_.push_back(compute_checksum(outputs[o]));
  }
  return outputs;
}

std::uint32_t Checkpoint::register_saved(const Tensor& saved) {
  if (!is_recomputing_) {
    specs_.push_back(saved.spec());
    return static_cast<std::uint32_t>(specs_.size() - 1);
  }
  if (recomputed_.size() == specs_.size() || saved.spec() != specs_[recomputed_.size()])
    fail("checkpoint: recomputation saved a {} at index {}, unlike the forward pass", saved.spec(),
         recomputed_.size());
  recomputed_.emplace_back(saved.detach(), saved._version());
  return static_cast<std::uint32_t>(recomputed_.size() - 1);
}

void Checkpoint::recompute() {
  if (get_versions(inputs_) != input_versions_)
    fail("checkpoint: an input was modified in place after the forward pass");
  recomputed_.clear();
  try {
    run(true);
  } catch (...) {
    recomputed_.clear();
    throw;
  }
  if (recomputed_.size() != specs_.size())
    fail("checkpoint: recomputation saved {} tensors, but the forward pass saved {}",
         recomputed_.size(), specs_.size());
}

std::pair<Tensor, std::uint32_t> Checkpoint::take(std::uint32_t index) {
  const std::scoped_lock lock(mutex_);
  if (recomputed_.size() != specs_.size()) recompute();
  return std::move(recomputed_[index]);
}

}  // namespace detail

std::vector<Tensor> autograd::checkpoint(Function::Forward function, std::vector<Tensor> inputs) {
  if (!GradMode::is_enabled()) return function(inputs);
  return std::make_shared<detail::Checkpoint>(std::move(function), std::move(inputs))->run(false);
}

Tensor autograd::checkpoint(const std::function<Tensor(const Tensor&)>& function,
                            const Tensor& input) {
  return checkpoint(
      [function](const std::vector<Tensor>& inputs) { return std::vector{function(inputs[0])}; },
      std::vector{input})[0];
}

bool autograd::is_recomputing() { return detail::recomputing; }

}  // namespace rote
