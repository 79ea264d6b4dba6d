#include "compiler/trace/trace.h"

#include <xmmintrin.h>

#include <algorithm>

#include "base/scoped_value.h"
#include "compiler/trace/trace_cache.h"

namespace rote::detail {
namespace {

constexpr std::size_t kMaxNodes = 1 << 14;
// Eager code would reuse both kinds of memory sooner, so these limits bound the growth of the peak.
constexpr std::size_t kMaxEarlyBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxGarbageBytes = std::size_t{128} << 20;

// Rounding, flush-to-zero and the exception masks, without the exception flags.
unsigned get_floating_point_mode() { return _mm_getcsr() & ~unsigned{_MM_EXCEPT_MASK}; }

}  // namespace

// An open-addressing table from a storage to its buffer index.
std::uint32_t& Trace::find_slot(const Storage* storage) {
  constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  for (std::size_t hash = std::bit_cast<std::uint64_t>(storage) * kGoldenRatio >> 32;; ++hash) {
    std::uint32_t& slot = slots_[hash & (slots_.size() - 1)];
    if (slot == Graph::kNone || frame_.bindings[slot].storage == storage) return slot;
  }
}

const Binding* Trace::find_binding(const Storage& storage) {
  const std::uint32_t buffer = find_slot(&storage);
  return buffer != Graph::kNone ? &frame_.bindings[buffer] : nullptr;
}

bool Trace::can_defer_access(const Tensor& operand, bool writes) {
  if (!operand.defined()) return true;
  const Storage& storage = *operand.impl()->storage;
  if (storage.state.has(StorageState::kExposed | StorageState::kLost)) return false;
  if (!storage.state.has_conflict(writes)) return true;
  const Binding* binding = find_binding(storage);
  return binding != nullptr && !storage.state.has_conflict(writes, binding->reference);
}

// Does not throw, since try_append has reserved the space.
Graph::Use Trace::bind(const Tensor& operand, bool writes, bool is_result) {
  if (!operand.defined()) return {};
  const TensorImpl& impl = *operand.impl();
  Storage& storage = *impl.storage;
  const StorageState::Word reference =
      writes ? StorageState::kWritingTrace : StorageState::kReadingTrace;
  std::uint32_t& buffer = find_slot(&storage);
  if (buffer == Graph::kNone) {
    buffer = static_cast<std::uint32_t>(frame_.bindings.size());
    const bool is_allocated = !storage.state.has(StorageState::kUnallocated);
    storage.state.retain(reference);
    frame_.bindings.push_back(
        {&storage, reference, is_allocated ? get_storage_offset(impl) : 0, !is_allocated});
    graph_.buffers.push_back(
        {storage.bytes, storage.device,
         static_cast<std::uint8_t>(is_allocated ? keyed_address_bits(impl) : 0), is_allocated});
    unchecked_bytes_ += is_allocated ? storage.bytes : 0;
  }
  Binding& binding = frame_.bindings[buffer];
  if (reference > binding.reference)
    storage.state.retain(reference - std::exchange(binding.reference, reference));
  binding.is_result |= is_result;
  graph_.buffers[buffer].last_use = static_cast<std::uint32_t>(graph_.nodes.size());
  return {buffer, WriteRequest::Write, get_storage_offset(impl) - binding.base_offset};
}

// Garbage is memory that only the pending nodes keep alive, such as the batches of a loop.
bool Trace::holds_too_much_garbage() {
  if (unchecked_bytes_ <= kMaxGarbageBytes) return false;
  unchecked_bytes_ = 0;
  std::size_t bytes = 0;
  for (std::size_t b = 0; b < graph_.buffers.size(); ++b) {
    if (graph_.buffers[b].is_allocated && !frame_.bindings[b].storage->state.has_handles())
      bytes += graph_.buffers[b].bytes;
  }
  return bytes > kMaxGarbageBytes;
}

bool Trace::try_append(const std::shared_ptr<BoundKernel>& kernel, ArrayRef<Operand> inputs,
                       ArrayRef<Output> outputs, AttrsRef attrs) {
  const Plan& plan = kernel->plan;
  const std::optional<cuda::Stream> stream =
      plan.device.is_cuda() ? std::optional(cuda::current_stream(plan.device)) : std::nullopt;
  const Context context = {plan.device, stream, get_floating_point_mode()};
  std::unique_lock lock(mutex_);
  if (!graph_.nodes.empty()) {
    // The scalar arithmetic of a GPU step does not split it.
    if (context_.stream && !stream) return false;
    if (context != context_ || graph_.nodes.size() >= kMaxNodes || holds_too_much_garbage()) {
      lock.unlock();
      flush(context != context_ ? "a change of device, stream or floating-point mode"
                                : "the limit of its size");
      lock.lock();
    }
  }
  bool can_defer = block_count == 0;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    can_defer &= can_defer_access(*inputs[i], kernel->is_written[i]);
  for (const Output& output : outputs) can_defer &= can_defer_access(*output.tensor, true);
  if (!can_defer) return false;

  reserve_node(kernel->get_operand_count());
  frame_.attrs.emplace_back(attrs);
  const auto first_use = static_cast<std::uint32_t>(graph_.uses.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    graph_.uses.push_back(bind(*inputs[i], kernel->is_written[i], false));
  for (std::size_t o = 0; o < outputs.size(); ++o) {
    graph_.uses.push_back(bind(*outputs[o].tensor, true, !plan.outputs[o].provided));
    graph_.uses.back().request = outputs[o].request;
  }
  graph_.nodes.push_back({kernel, first_use, static_cast<std::uint32_t>(graph_.nodes.size())});
  context_ = context;
  may_have_nodes_ = true;
  return true;
}

void Trace::reserve_node(std::size_t operand_count) {
  const auto reserve = [](auto& vector, std::size_t count) {
    if (vector.size() + count > vector.capacity()) vector.reserve(2 * (vector.size() + count));
  };
  reserve(graph_.nodes, 1);
  reserve(graph_.uses, operand_count);
  reserve(graph_.buffers, operand_count);
  reserve(frame_.bindings, operand_count);
  const std::size_t buffer_count = frame_.bindings.size() + operand_count;
  if (2 * buffer_count <= slots_.size()) return;
  slots_.assign(std::bit_ceil(4 * buffer_count), Graph::kNone);
  for (std::uint32_t b = 0; b < frame_.bindings.size(); ++b)
    find_slot(frame_.bindings[b].storage) = b;
}

void Trace::run_locked(std::string_view reason, bool is_owner) noexcept {
  if (graph_.nodes.empty()) return;
  // In reverse, so that each look-up still passes the entries that were inserted before it.
  for (std::size_t b = graph_.buffers.size(); b-- > 0;) {
    const Binding& binding = frame_.bindings[b];
    find_slot(binding.storage) = Graph::kNone;
    graph_.buffers[b].is_live = !binding.storage->state.is_only(binding.reference);
  }
  const ScopedValue no_deferral(current_trace, nullptr);
  const unsigned outer_mode = get_floating_point_mode();
  if (outer_mode != context_.floating_point_mode) _mm_setcsr(context_.floating_point_mode);
  try {
    std::optional<cuda::StreamGuard> stream_guard;
    if (context_.stream) stream_guard.emplace(*context_.stream);
    // The cache's entries use the placeholders of their own thread's kernels.
    if (is_owner) run_cached(graph_, frame_, reason);
    else run_graph(graph_, frame_);
  } catch (...) {
    if (!failure_) failure_ = std::current_exception();
    for (const Binding& binding : frame_.bindings) {
      if (binding.storage != nullptr && binding.is_result)
        binding.storage->state.set(StorageState::kLost);
    }
  }
  if (outer_mode != context_.floating_point_mode) _mm_setcsr(outer_mode);
  for (Binding& binding : frame_.bindings) binding.release();
  frame_.bindings.clear();
  frame_.attrs.clear();
  graph_.buffers.clear();
  graph_.uses.clear();
  graph_.nodes.clear();
  unchecked_bytes_ = 0;
}

void Trace::flush(std::string_view reason) {
  if (!std::exchange(may_have_nodes_, false)) return;
  early_bytes_ = 0;
  const InlineCallScope call_scope;
  const std::scoped_lock lock(mutex_);
  run_locked(reason, true);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

bool Trace::conflicts_locked(const Storage& storage, bool writes) {
  const Binding* binding = find_binding(storage);
  return binding != nullptr && (writes || binding->reference == StorageState::kWritingTrace);
}

bool Trace::has_conflict(const Storage& storage, bool writes) {
  const std::scoped_lock lock(mutex_);
  return conflicts_locked(storage, writes);
}

void Trace::flush_for_other_thread(const Storage* storage, bool writes) {
  const std::scoped_lock lock(mutex_);
  if (storage == nullptr || conflicts_locked(*storage, writes)) run_locked({}, false);
}

void Trace::count_early_allocation(std::size_t bytes) {
  if (!may_have_nodes_) return;
  early_bytes_ += bytes;
  if (early_bytes_ > kMaxEarlyBytes) flush("an allocation for a kernel that cannot be deferred");
}

}  // namespace rote::detail
