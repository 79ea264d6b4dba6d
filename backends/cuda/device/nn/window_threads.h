// Maps threads to the elements that a pooling or resampling kernel writes.
#pragma once

#include "backends/cuda/device/nn/window_arguments.h"
#include "backends/cuda/device/values.h"

namespace rote::gpu {

/// Loaded and stored in accesses of up to 16 bytes.
template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Packet {
  T lanes[Count];

  static Packet load(const void* array, long offset) {
    return *reinterpret_cast<const Packet*>(static_cast<const T*>(array) + offset);
  }
  static Packet fill(T value) {
    Packet packet;
    ROTE_UNROLL
    for (T& lane : packet.lanes) lane = value;
    return packet;
  }

  void store(void* array, long offset) const {
    *reinterpret_cast<Packet*>(static_cast<T*>(array) + offset) = *this;
  }
  template <class To>
  Packet<To, Count> convert() const {
    Packet<To, Count> result;
    ROTE_UNROLL
    for (int lane = 0; lane < Count; ++lane) result.lanes[lane] = cast<To>(lanes[lane]);
    return result;
  }
};

/// A thread writes `Width` elements at one position of the last `Rank` axes, so that they share the
/// window arithmetic: a vector along the inner axis if `IsPacked`, or else one for each of `Width`
/// outer indices.
template <class I, int Rank, int Width, bool IsPacked>
class WindowThread {
 public:
  using Index = I;
  static constexpr int kFirstAxis = 3 - Rank;
  static constexpr int kWidth = Width;

  explicit WindowThread(const WindowGrid& grid) : grid_(grid) {
    const auto team = static_cast<I>(global_index() >> grid.team_shift);
    is_writer_ = team < static_cast<I>(grid.team_count) && get_team_rank() == 0;
    // Threads past the end repeat the last team's work, since shuffles need the whole warp.
    I rest = geometry::get_min<I>(team, grid.team_count - 1);
    const I inner = grid.inner_groups.extract_remainder(rest) * (IsPacked ? Width : 1);
    ROTE_UNROLL
    for (int axis = 2; axis >= kFirstAxis; --axis)
      position[axis] = grid.write_sizes[axis].extract_remainder(rest);
    ROTE_UNROLL
    for (int axis = kFirstAxis; axis < 3; ++axis)
      flat_position = flat_position * static_cast<I>(grid.write_sizes[axis].value) + position[axis];
    const I outer = rest * (IsPacked ? 1 : Width);
    read_offset_ = outer * static_cast<I>(grid.read_outer_stride) + inner;
    write_offset_ = outer * static_cast<I>(grid.write_outer_stride) +
                    flat_position * static_cast<I>(grid.inner_size) + inner;
  }

  int get_team_size() const { return 1 << grid_.team_shift; }
  int get_team_rank() const { return thread_index() & (get_team_size() - 1); }

  /// Extends a flat position in the read tensor by `coordinate` along the next axis.
  I append_coordinate(I prefix, int axis, I coordinate) const {
    return prefix * static_cast<I>(grid_.read_sizes[axis]) + coordinate;
  }

  template <class T>
  Packet<T, Width> load(const void* array, I read_position) const {
    const I offset = read_offset_ + read_position * static_cast<I>(grid_.inner_size);
    if constexpr (IsPacked) {
      return Packet<T, Width>::load(array, offset);
    } else {
      Packet<T, Width> packet;
      ROTE_UNROLL
      for (int lane = 0; lane < Width; ++lane)
        packet.lanes[lane] =
            static_cast<const T*>(array)[offset + lane * static_cast<I>(grid_.read_outer_stride)];
      return packet;
    }
  }

  /// Only the first thread of a team stores.
  template <class T>
  void store(void* array, const Packet<T, Width>& packet) const {
    if (!is_writer_ || array == nullptr) return;
    if constexpr (IsPacked) {
      packet.store(array, write_offset_);
    } else {
      ROTE_UNROLL
      for (int lane = 0; lane < Width; ++lane)
        static_cast<T*>(array)[write_offset_ + lane * static_cast<I>(grid_.write_outer_stride)] =
            packet.lanes[lane];
    }
  }

  template <class T>
  Packet<T, Width> sum_over_team(Packet<T, Width> sums) const {
    for (int mask = get_team_size() / 2; mask > 0; mask /= 2) {
      ROTE_UNROLL
      for (T& sum : sums.lanes) sum += shuffle_xor(sum, mask);
    }
    return sums;
  }

  I position[3] = {};
  I flat_position = 0;

 private:
  const WindowGrid& grid_;
  I read_offset_;
  I write_offset_;
  bool is_writer_;
};

}  // namespace rote::gpu
