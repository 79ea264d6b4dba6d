// The CUDA intrinsics that device code uses, apart from the math functions. The other files in this
// directory are plain C++, so tests can run them on the host with an emulated version of this one.
#pragma once

#ifndef ROTE_SHARED
#define ROTE_SHARED __shared__
#define ROTE_UNROLL _Pragma("unroll")

namespace rote::gpu {

inline int thread_index() { return static_cast<int>(threadIdx.x); }
inline unsigned block_index() { return blockIdx.x; }
inline unsigned block_count() { return gridDim.x; }
inline void sync_block() { __syncthreads(); }

/// Divides a cooperative kernel into phases: `if (enter_phase(0)) ...; if (enter_phase(1)) ...`.
/// Every thread enters each phase in order. A phase sees all that earlier ones wrote to global
/// memory, and takes no other state from them.
inline bool enter_phase(int phase) {
  if (phase == 0) return true;
  sync_block();
  if (thread_index() == 0) {
    // The driver gives a cooperative launch a counter, 4 bytes past the address in these registers.
    // The blocks' increments add up to 2^31, so the last arrival flips the top bit.
    unsigned high, low, before, now;
    asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    const unsigned long counter = (static_cast<unsigned long>(high) << 32 | low) + 4;
    const unsigned increment = block_index() == 0 ? (1U << 31) - (block_count() - 1) : 1;
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(counter), "r"(increment)
                 : "memory");
    do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
    while ((before ^ now) >> 31 == 0);
  }
  sync_block();
  return true;
}

/// Returns `value` from the lane whose index is this lane's XOR `mask`. The whole warp must call
/// it.
template <class T>
T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0U, value, mask);
}

inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#if __CUDA_ARCH__ >= 800
#define ROTE_HAS_BFLOAT16_CONVERSION
inline unsigned short float_to_bfloat16(float value) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

}  // namespace rote::gpu
#endif
