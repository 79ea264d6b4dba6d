// Lets `f_out` compute its result in the memory of `out`.
//
// Note [Output buffers]
// ~~~~~~~~~~~~~~~~~~~~~
// No decomposition knows about `out`. Instead an OutputBuffer lends the memory of `out` to a result
// that the decomposition allocates, and later ops may take it over from that tensor as from any
// temporary (see Note [Buffer donation]). The first candidate is a result with the dtype, device
// and layout of `out`; if there is an intermediate like that, the final result is elsewhere and is
// copied. The function then learns which candidate became its result, and lends to that one next.
//
// Invariants:
//  - The memory is lent once, as a Storage of its own, so that views of it prevent a donation.
//  - No tensor in that memory outlives the call. So it is not offered if autograd, autocast, a
//    dispatch mode, a trace or a sparse tensor could keep one, nor to a kernel's own calls or an
//    override.
//  - No argument overlaps `out`, so an intermediate cannot overwrite an input.
#pragma once

#include "runtime/tensor/storage.h"

namespace rote::detail {

class OutputBuffer;
[[gnu::tls_model("initial-exec")]] extern constinit thread_local OutputBuffer* offered_buffer;

class OutputBuffer {
 public:
  /// `is_allowed` is false if `conflicts_with(out, argument)` holds for any argument.
  /// `result_index` is the function's hint, which any thread may update.
  OutputBuffer(const Tensor& out, bool is_allowed, std::atomic<std::uint8_t>& result_index);
  ~OutputBuffer() { offered_buffer = previous_; }
  OutputBuffer(const OutputBuffer&) = delete;
  OutputBuffer& operator=(const OutputBuffer&) = delete;

  /// Returns a tensor in the memory of `out` if `spec` matches it, and otherwise a new one.
  Tensor allocate(ThreadState& thread, const TensorSpec& spec);
  /// Makes `out` hold `result`, and returns `out`.
  const Tensor& finish(std::string_view name, const Tensor& result);

 private:
  const Tensor& out_;
  OutputBuffer* previous_;
  int call_depth_;
  std::atomic<std::uint8_t>& result_index_;
  std::size_t borrower_index_;
  SmallVector<const std::byte*, 8> candidates_;  // The address of each, in order.
};

bool conflicts_with(const Tensor& out, const Tensor& argument);

/// Copies `result` to `out`. An empty `out` is resized to the shape of `result`.
const Tensor& write_to_out(std::string_view name, const Tensor& out, const Tensor& result);

/// `new_tensor` for the first output of an op, or for `empty`.
inline Tensor new_result(ThreadState& thread, const TensorSpec& spec) {
  if (offered_buffer != nullptr) [[unlikely]]
    return offered_buffer->allocate(thread, spec);
  return new_tensor(thread, spec);
}

}  // namespace rote::detail
