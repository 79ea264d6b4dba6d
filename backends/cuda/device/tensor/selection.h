// Selects the first elements of each row in sorted order, without sorting the row.
//
// Elements are ordered by their key and then by their position, as in a stable sort. A group of
// threads holds a chunk of a row in registers, and finds the threshold below which `count` elements
// lie by radix selection, one bit at a time. The survivors of all chunks form a shorter row for the
// next pass. The last pass has one chunk for each row, and sorts its survivors.
#pragma once

#include "backends/common/sort_keys.h"
#include "backends/cuda/device/slices.h"
#include "backends/cuda/device/tensor/selection_arguments.h"

namespace rote::gpu {

/// Reads values, and converts them to keys of `kBits` bits that ascend in the requested order.
template <class T, bool Descending>
struct ValueReader {
  using Lane = If<sizeof(T) == 8 || kSame<T, float>, T, If<__is_class(T), float, int>>;
  using Key = If<sizeof(T) == 8, unsigned long, unsigned>;
  using Stored = T;
  static constexpr bool kHasPositions = false;
  // The low bits of a 16-bit float's key do not affect the order.
  static constexpr int kBits = kSame<T, BFloat16> ? 16 : kSame<T, Half> ? 19 : 8 * sizeof(Key);

  static Key get_key(T value) {
    const Key key = order_key(cast<Lane>(value));
    return (Descending ? ~key : key) >> (8 * sizeof(Key) - kBits);
  }
};

/// Reads the survivors of an earlier pass over values of type T.
template <class T>
struct SurvivorReader : ValueReader<T, false> {
  using Stored = typename ValueReader<T, false>::Key;
  static constexpr bool kHasPositions = true;

  static Stored get_key(Stored key) { return key; }
};

/// A warp or a whole block. All of its threads must call each method.
template <int Threads>
class ThreadGroup {
 public:
  struct Scan {
    int prefix;  ///< The sum over the threads before this one.
    int total;
  };

  static int get_rank() { return thread_index() % Threads; }

  Scan scan(int value) {
    Scan result = {0, value};
    ROTE_UNROLL
    for (int mask = 1; mask < kWarp; mask *= 2) {
      const int other = shuffle_xor(result.total, mask);
      result.prefix += (thread_index() & mask) != 0 ? other : 0;
      result.total += other;
    }
    if constexpr (Threads > kWarp) {
      // Alternating between two buffers saves a second barrier.
      ROTE_SHARED Vector<int, 4> buffers[2][Threads / kWarp / 4];
      buffer_index_ ^= 1;
      const int own_warp = thread_index() / kWarp;
      if (thread_index() % kWarp == 0)
        buffers[buffer_index_][own_warp / 4].lanes[own_warp % 4] = result.total;
      sync_block();
      result.total = 0;
      ROTE_UNROLL
      for (int first = 0; first < Threads / kWarp; first += 4) {
        const Vector<int, 4> warp_totals = buffers[buffer_index_][first / 4];
        ROTE_UNROLL
        for (int lane = 0; lane < 4; ++lane) {
          result.prefix += first + lane < own_warp ? warp_totals[lane] : 0;
          result.total += warp_totals[lane];
        }
      }
    }
    return result;
  }

  /// Finds the largest threshold of `bits` bits that at most `count` of the group's keys are below,
  /// but stops early at one that exactly `count` are below. Returns whether it did.
  template <class Key, int Steps>
  bool find_threshold(const Key (&keys)[Steps], int bits, int count, Key& threshold) {
    threshold = 0;
    for (Key bit = Key{1} << (bits - 1); bit != 0; bit >>= 1) {
      int below = 0;
      ROTE_UNROLL
      for (int step = 0; step < Steps; ++step) below += keys[step] < (threshold | bit) ? 1 : 0;
      below = scan(below).total;
      if (below <= count) threshold |= bit;
      if (below == count) return true;
    }
    return false;
  }

 private:
  int buffer_index_ = 0;
};

/// One pass. Each group of `Threads` threads takes a chunk of `Threads * Steps` candidates.
template <class Reader, int Threads, int Steps, bool IsLastPass>
struct SelectFirst {
  using Shape = SelectionShape;
  using Args = SelectionArgs;
  using Key = typename Reader::Key;
  using Group = ThreadGroup<Threads>;
  static constexpr int kGroupCount = kThreads / Threads;
  // Padding comes after every element in the order.
  static constexpr Key kPaddingKey = ~Key{0};
  static constexpr unsigned kPaddingPosition = ~0U - 1;

  struct Candidates {
    Key keys[Steps];
    unsigned positions[Steps];
  };

  static Candidates load_candidates(const Args& args, long row_offset, int begin, int size) {
    const auto* input =
        static_cast<const typename Reader::Stored*>(args.input) + row_offset + begin;
    typename Reader::Stored values[Steps];
    Candidates candidates;
    ROTE_UNROLL
    for (int step = 0; step < Steps; ++step) {
      const int index = step * Threads + Group::get_rank();
      values[step] = input[index < size ? index : 0];
      if constexpr (Reader::kHasPositions)
        candidates.positions[step] =
            args.input_positions[row_offset + begin + (index < size ? index : 0)];
      else candidates.positions[step] = begin + index;
    }
    ROTE_UNROLL
    for (int step = 0; step < Steps; ++step) {
      const bool is_padding = step * Threads + Group::get_rank() >= size;
      candidates.keys[step] = is_padding ? kPaddingKey : Reader::get_key(values[step]);
      if (is_padding) candidates.positions[step] = kPaddingPosition;
    }
    return candidates;
  }

  /// Returns a bit for each of the thread's candidates that is among the group's first `count`.
  static unsigned select_candidates(Group& group, const Shape& shape, const Candidates& candidates,
                                    int size) {
    Key threshold = kPaddingKey;
    unsigned position_limit = kPaddingPosition;  // For the keys that equal the threshold.
    if (size > shape.count) {
      position_limit = 0;
      if (!group.find_threshold(candidates.keys, Reader::kBits, shape.count, threshold)) {
        unsigned tie_keys[Steps];
        ROTE_UNROLL
        for (int step = 0; step < Steps; ++step) {
          const Key key = candidates.keys[step];
          tie_keys[step] = key < threshold   ? 0
                           : key > threshold ? ~0U
                                             : candidates.positions[step] + 1;
        }
        group.find_threshold(tie_keys, shape.position_bits, shape.count, position_limit);
        --position_limit;
      }
    }
    unsigned mask = 0;
    ROTE_UNROLL
    for (int step = 0; step < Steps; ++step) {
      if (precedes(candidates.keys[step], candidates.positions[step], threshold, position_limit))
        mask |= 1U << step;
    }
    return mask;
  }

  static bool precedes(Key key, unsigned position, Key other_key, unsigned other_position) {
    return key < other_key || (key == other_key && position < other_position);
  }

  static void store_survivors(Group& group, const Candidates& candidates, unsigned mask, Key* keys,
                              unsigned* positions) {
    int survivor_count = 0;
    for (unsigned rest = mask; rest != 0; rest &= rest - 1) ++survivor_count;
    int index = group.scan(survivor_count).prefix;
    ROTE_UNROLL
    for (int step = 0; step < Steps; ++step) {
      if ((mask >> step & 1) == 0) continue;
      keys[index] = candidates.keys[step];
      positions[index++] = candidates.positions[step];
    }
  }

  /// A bitonic sort. All groups of the block pass the same `count`, and so the same barriers.
  static void sort_survivors(Key* keys, unsigned* positions, int count) {
    int size = 1;
    while (size < count) size *= 2;
    for (int index = count + Group::get_rank(); index < size; index += Threads) {
      keys[index] = kPaddingKey;
      positions[index] = kPaddingPosition;
    }
    sync_block();
    for (int run = 2; run <= size; run *= 2) {
      for (int distance = run / 2; distance > 0; distance /= 2) {
        for (int pair = Group::get_rank(); pair < size / 2; pair += Threads) {
          const int low = 2 * pair - (pair & (distance - 1));
          const int high = low + distance;
          const Key low_key = keys[low], high_key = keys[high];
          const unsigned low_position = positions[low], high_position = positions[high];
          const bool ascends = (low & run) == 0;
          if (precedes(high_key, high_position, low_key, low_position) != ascends) continue;
          keys[low] = high_key;
          keys[high] = low_key;
          positions[low] = high_position;
          positions[high] = low_position;
        }
        sync_block();
      }
    }
  }

  static void run(const Shape& shape, const Args& args) {
    const int group_index = thread_index() / Threads;
    const int chunk = IsLastPass ? 0 : static_cast<int>(block_index() % shape.chunk_count);
    const long row = IsLastPass ? static_cast<long>(block_index()) * kGroupCount + group_index
                                : block_index() / shape.chunk_count;
    // A group past the last row repeats row 0, since it must reach the barriers.
    const bool has_row = row < shape.row_count;
    const int begin = chunk * Threads * Steps;
    const int size =
        shape.length - begin < Threads * Steps ? shape.length - begin : Threads * Steps;
    const Candidates candidates =
        load_candidates(args, has_row ? row * shape.length : 0, begin, size);
    Group group;
    const unsigned mask = select_candidates(group, shape, candidates, size);

    const long offset = row * shape.output_length + chunk * shape.count;
    if constexpr (IsLastPass) {
      ROTE_SHARED Key keys[kGroupCount][kMaxSelected / kGroupCount];
      ROTE_SHARED unsigned positions[kGroupCount][kMaxSelected / kGroupCount];
      store_survivors(group, candidates, mask, keys[group_index], positions[group_index]);
      sort_survivors(keys[group_index], positions[group_index], shape.count);
      for (int index = Group::get_rank(); has_row && index < shape.count; index += Threads)
        static_cast<long*>(args.output)[offset + index] = positions[group_index][index];
    } else {
      static_assert(kGroupCount == 1);
      store_survivors(group, candidates, mask, static_cast<Key*>(args.output) + offset,
                      args.output_positions + offset);
    }
  }
};

/// Arrays: output, values. For very short rows: each element counts those that precede it.
/// `other_size` is the number to select.
template <class Reader>
struct SelectByRank {
  static void run(const Slices& rows, const Arrays& arrays, const Index3d& coord) {
    const auto* row = arrays.at<const typename Reader::Stored>(1) + coord.offset(rows, 0);
    const auto position = static_cast<int>(coord.i);
    const auto key = Reader::get_key(row[position]);
    int rank = 0;
    for (int other = 0; other < static_cast<int>(rows.size); ++other) {
      const auto other_key = Reader::get_key(row[other]);
      rank += other_key < key || (other_key == key && other < position) ? 1 : 0;
    }
    if (rank < rows.other_size) arrays.at<long>(0)[coord.outer * rows.other_size + rank] = position;
  }
};

}  // namespace rote::gpu
