// The dropout mask generator, for every backend. Device code includes this file.
#pragma once

#include "backends/common/distributions.h"

namespace rote::distributions {

/// True where a float32 `Uniform` on [0, 1) would be at least `probability`.
struct Keep {
  static constexpr int kPerBlock = 4;

  RandomStream stream;
  float probability;

  bool is_kept(const RandomBits& bits, int i) const {
    return sample_unit_interval<float>(bits, i) >= probability;
  }
  void from_bits(bool* values, const RandomBits& bits) const {
    for (int i = 0; i < kPerBlock; ++i) values[i] = is_kept(bits, i);
  }
};

/// In attention, each row of scores starts a new block.
inline unsigned long get_score_block(long row, long key_count, unsigned long key_block) {
  return row * ((key_count + Keep::kPerBlock - 1) / Keep::kPerBlock) + key_block;
}

}  // namespace rote::distributions
