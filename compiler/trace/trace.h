// One thread's pending kernels.
//
// Note [Deferred kernels]
// ~~~~~~~~~~~~~~~~~~~~~~~
// A captured function runs as eager code does: dispatch, checks, versions, autograd and buffer
// donation all happen at each call. Only the launch of a kernel is replaced by appending a node to
// the thread's trace, and a new tensor gets its memory when a kernel first uses it. A flush runs
// the pending nodes. A storage that has no handle left by then need never be written.
//
// Invariants:
//  - A trace holds a reading or a writing reference to each storage that its nodes use, so the
//    storage's state shows every thread that there are pending kernels.
//  - Every kernel launch and host access goes through prepare_access, which first flushes the
//    traces that conflict with it, on whichever thread it happens. No two traces conflict.
//  - A kernel is launched at its call if deferring it could be observed: if it can throw, draws
//    random numbers, is the user's, or uses memory whose address the host has (kExposed).
//  - The mutex is taken inside a call scope, and never while that of another trace is held.
//  - If a flush fails, as for lack of memory, the remaining nodes are dropped. Their results are
//    marked kLost, so that reading them throws. Tensors that existed before keep their values.
#pragma once

#include <exception>
#include <mutex>
#include <optional>

#include "compiler/trace/executor.h"
#include "rote/cuda.h"

namespace rote::detail {

class Trace {
 public:
  /// Only the owning thread may call this, `flush` and `is_empty`. Returns false if the kernel must
  /// be launched now.
  bool try_append(const std::shared_ptr<BoundKernel>& kernel, ArrayRef<Operand> inputs,
                  ArrayRef<Output> outputs, AttrsRef attrs);
  /// Throws if this flush, or an earlier one by another thread, failed.
  void flush(std::string_view reason);
  /// May be false after another thread has flushed the trace.
  bool is_empty() const { return !may_have_nodes_; }

  /// Flushes if a node writes `storage`, or with `writes` reads it. A null `storage` matches all.
  void flush_for_other_thread(const Storage* storage, bool writes);
  bool has_conflict(const Storage& storage, bool writes);

  /// Counts memory that is allocated ahead of the pending nodes, and flushes if it adds up.
  void count_early_allocation(std::size_t bytes);

  /// While this is not zero, nothing is appended to any trace.
  static inline constinit std::atomic<int> block_count{0};

 private:
  /// The per-thread state that the nodes were appended under.
  struct Context {
    Device device;
    std::optional<cuda::Stream> stream;
    unsigned floating_point_mode;

    friend bool operator==(const Context&, const Context&) = default;
  };

  std::uint32_t& find_slot(const Storage* storage);
  const Binding* find_binding(const Storage& storage);
  bool can_defer_access(const Tensor& operand, bool writes);
  Graph::Use bind(const Tensor& operand, bool writes, bool is_result);
  void reserve_node(std::size_t operand_count);
  bool holds_too_much_garbage();
  bool conflicts_locked(const Storage& storage, bool writes);
  void run_locked(std::string_view reason, bool is_owner) noexcept;

  std::mutex mutex_;
  Graph graph_;
  Frame frame_;
  Context context_ = {};
  std::vector<std::uint32_t> slots_ = std::vector<std::uint32_t>(256, Graph::kNone);
  std::size_t unchecked_bytes_ = 0;
  std::exception_ptr failure_;
  // Accessed only by the owning thread.
  bool may_have_nodes_ = false;
  std::size_t early_bytes_ = 0;
};

}  // namespace rote::detail
