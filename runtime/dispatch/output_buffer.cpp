#include "runtime/dispatch/output_buffer.h"

#include <algorithm>

#include "base/fail.h"
#include "rote/creation.h"
#include "runtime/dispatch/mode_stack.h"
#include "runtime/dispatch/modes.h"
#include "runtime/dispatch/plan.h"

namespace rote::detail {
namespace {

bool is_recorded(const Tensor& tensor) { return grad_enabled && tensor.requires_grad(); }

// Plans assume that a new tensor is dense and, on CUDA, aligned.
bool can_hold_new_tensor(const Tensor& out) {
  return out.numel() > 0 && !out.is_sparse() && out.spec().is_dense() &&
         keyed_address_bits(out.get()) == 0 && !is_recorded(out);
}

}  // namespace

constinit thread_local OutputBuffer* offered_buffer = nullptr;

bool conflicts_with(const Tensor& out, const Tensor& argument) {
  return argument.is_sparse() || is_recorded(argument) || may_overlap(out.get(), argument.get());
}

OutputBuffer::OutputBuffer(const Tensor& out, bool is_allowed,
                           std::atomic<std::uint8_t>& result_index)
    : out_(out),
      previous_(offered_buffer),
      call_depth_(this_thread().depth),
      result_index_(result_index),
      borrower_index_(result_index.load(std::memory_order_relaxed)) {
  is_allowed = is_allowed && autocast == 0 && top_mode == nullptr && current_trace == nullptr &&
               can_hold_new_tensor(out);
  offered_buffer = is_allowed ? this : nullptr;
}

Tensor OutputBuffer::allocate(ThreadState& thread, const TensorSpec& spec) {
  const TensorSpec& offered = out_.spec();
  const bool is_match =
      thread.depth == call_depth_ + 1 && spec.dtype() == offered.dtype() &&
      spec.device() == offered.device() && spec.numel() == offered.numel() &&
      ((spec.is_contiguous() && offered.is_contiguous()) || spec.same_layout(offered));
  if (!is_match) return new_tensor(thread, spec);
  const bool is_borrower = candidates_.size() == borrower_index_;
  if (is_borrower) begin_write(out_.get());
  Tensor result = is_borrower ? borrow_memory(out_, spec) : new_tensor(thread, spec);
  result.impl()->storage->is_donatable = is_borrower;
  candidates_.push_back(result.impl()->get_data());
  return result;
}

const Tensor& OutputBuffer::finish(std::string_view name, const Tensor& result) {
  offered_buffer = nullptr;
  const TensorImpl& impl = result.get();
  if (impl.storage->is_donatable && get_address_distance(impl, out_.get()) == 0 &&
      impl.spec.same_layout(out_.spec()))
    return out_;
  // The pool reuses addresses, so the last match is the result.
  if (const auto last = std::ranges::find_last(candidates_, impl.get_data()); !last.empty())
    result_index_.store(last.begin() - candidates_.begin(), std::memory_order_relaxed);
  return write_to_out(name, out_, result);
}

const Tensor& write_to_out(std::string_view name, const Tensor& out, const Tensor& result) {
  if (!can_cast(result.dtype(), out.dtype()) || out.device() != result.device() ||
      (out.numel() > 0 && out.sizes() != result.sizes()))
    fail("{}: the result is {}, which cannot be written to {}", name, result.spec(), out.spec());
  if (out.sizes() != result.sizes()) out.set_data(empty_like(result, out.dtype()));
  return out.copy_(result);
}

}  // namespace rote::detail
