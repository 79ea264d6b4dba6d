// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011). A value
// depends only on the seed, the index of the RNG call (`draw`) and its position, so any thread or
// device can generate any subrange. Device code includes this file, so it must have no includes.
#pragma once

namespace rote::detail {

struct RandomBits {
  unsigned words[4];

  constexpr unsigned long pair(int i) const {
    return static_cast<unsigned long>(words[2 * i]) << 32 | words[2 * i + 1];
  }
};

struct RandomStream {
  unsigned long seed;
  unsigned long draw;

  constexpr RandomBits block(unsigned long position) const {
    RandomBits x = {{low(position), high(position), low(draw), high(draw)}};
    unsigned key0 = low(seed);
    unsigned key1 = high(seed);
#ifndef __CUDACC__
#pragma GCC unroll 10
#endif
    for (int round = 0; round < 10; ++round) {
      const unsigned long first = 0xD2511F53UL * x.words[0];
      const unsigned long second = 0xCD9E8D57UL * x.words[2];
      x = {{high(second) ^ x.words[1] ^ key0, low(second), high(first) ^ x.words[3] ^ key1,
            low(first)}};
      key0 += 0x9E3779B9;
      key1 += 0xBB67AE85;
    }
    return x;
  }

 private:
  static constexpr unsigned low(unsigned long word) { return static_cast<unsigned>(word); }
  static constexpr unsigned high(unsigned long word) { return static_cast<unsigned>(word >> 32); }
};

}  // namespace rote::detail
