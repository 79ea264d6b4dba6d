// Replaces backends/cuda/device/intrinsics.h when device source is compiled for the host.
#pragma once

#include "backends/cuda/device/functions.h"

#define ROTE_SHARED static
#define ROTE_UNROLL

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define __global__
#define __launch_bounds__(...)
#define __grid_constant__ &

#define ROTE_UNARY(name)                                        \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define ROTE_BINARY(name)                                                   \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
  inline double name(double a, double b) { return __builtin_##name(a, b); }
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

// clang-format off
ROTE_ROUNDING_FUNCTIONS(ROTE_UNARY) ROTE_UNARY_FUNCTIONS(ROTE_UNARY) ROTE_UNARY(fabs)
ROTE_BINARY_FUNCTIONS(ROTE_BINARY) ROTE_BINARY(fmax) ROTE_BINARY(fmod)
#undef ROTE_UNARY
#undef ROTE_BINARY
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
// clang-format on

extern "C" {
int emulator_thread_index();
unsigned emulator_block_index();
unsigned emulator_block_count();
bool emulator_enter_phase(int phase);
void emulator_sync_block();
long double emulator_shuffle_xor(long double value, int mask);
}

namespace rote::gpu {

inline int thread_index() { return emulator_thread_index(); }
inline unsigned block_index() { return emulator_block_index(); }
inline unsigned block_count() { return emulator_block_count(); }
inline bool enter_phase(int phase) { return emulator_enter_phase(phase); }
inline void sync_block() { emulator_sync_block(); }

template <class T>
T shuffle_xor(T value, int mask) {
  return static_cast<T>(emulator_shuffle_xor(value, mask));
}

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

inline unsigned short float_to_half(float value) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(value));
}

}  // namespace rote::gpu
