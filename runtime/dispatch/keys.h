// Encodes operands into cache keys, and decodes keys so that a profile can show how two differ.
#pragma once

#include <bit>

#include "rote/extend/result_cache.h"
#include "runtime/dispatch/modes.h"
#include "runtime/dispatch/plan.h"

namespace rote::detail {

inline std::size_t key_words(const Tensor& operand) {
  return operand.defined() ? 1 + operand.impl()->spec.dims().size() : 1;
}

/// Packs `role`, the address alignment and requires_grad into the unused top byte of the spec's
/// header word. `role` is 0 for an input, and 1 + the WriteRequest for an output.
[[gnu::always_inline]] inline std::uint64_t* write_operand(std::uint64_t* word,
                                                           const TensorImpl* impl, bool grad,
                                                           std::uint64_t role) {
  if (impl == nullptr) {
    *word = role << 57;
    return word + 1;
  }
  *word++ = impl->spec.header_word() | keyed_address_bits(*impl) << 60 | role << 57 |
            static_cast<std::uint64_t>(grad && impl->root().requires_grad) << 56;
  const IntArrayRef dims = impl->spec.dims();
  for (std::size_t i = 0; i < dims.size(); i += 2) {  // There is a stride for each size.
    *word++ = static_cast<std::uint64_t>(dims[i]);
    asm("" : "+r"(word));  // Keeps this short loop from becoming a call of memcpy.
    *word++ = static_cast<std::uint64_t>(dims[i + 1]);
  }
  return word;
}

/// Starts a key with `first`, the modes and the operands.
[[gnu::always_inline]] inline void add_call_to(Key& key, std::uint64_t first,
                                               ArrayRef<Operand> inputs, ArrayRef<Output> outputs) {
  std::size_t words = 2;
  for (const Operand& input : inputs) words += key_words(*input);
  for (const Output& output : outputs) words += key_words(*output.tensor);
  std::uint64_t* word = key.extend(words);
  *word++ = first | std::uint64_t{autocast} << 1;
  *word++ = std::bit_cast<std::uint64_t>(modes.load(std::memory_order_relaxed)) | words << 48;
  const bool grad = grad_enabled;
  for (const Operand& input : inputs) word = write_operand(word, input->impl(), grad, 0);
  for (const Output& output : outputs)
    word = write_operand(word, output.tensor->impl(), grad,
                         1 + static_cast<std::uint64_t>(output.request));
}

extern const KeyReader kPlanKeyReader;

}  // namespace rote::detail
