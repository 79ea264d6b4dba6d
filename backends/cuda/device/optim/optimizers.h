// The optimizers' updates.
#pragma once

#include "backends/cuda/device/multi_tensor.h"

namespace rote::gpu {

#include "ops/optim/optimizer_formulas.h"

/// An entry's arrays are a parameter, its gradient, `States` states and, with `HasMaster`, its
/// master copy.
template <class Rule, int States, bool HasMaster, class T, int Width, int Unroll>
struct Step {
  static constexpr int kWideArrays = States + (HasMaster ? 1 : 0);
  using Entry = TensorEntry<2 + kWideArrays>;
  using Args = StepAttrs;
  using C = Opmath<T>;
  static constexpr int kChunkSize = kThreads * Width * Unroll;

  template <int Lanes>
  static void update_batch(const Entry& entry, const VectorBatch<Lanes, Unroll>& batch,
                           const Update<Value<C>>& update) {
    // No store comes between the loads, so that they are all in flight at once.
    Vector<T, Lanes> parameters[Unroll], grads[Unroll];
    Vector<C, Lanes> states[Unroll][States + 1];
    ROTE_UNROLL
    for (int step = 0; step < Unroll; ++step) {
      parameters[step] = batch.template load<T>(entry.arrays[0], step);
      grads[step] = batch.template load<T>(entry.arrays[1], step);
      ROTE_UNROLL
      for (int k = kWideArrays - 1; k >= 0; --k)
        states[step][k] = batch.template load<C>(entry.arrays[2 + k], step);
    }
    ROTE_UNROLL
    for (int step = 0; step < Unroll; ++step) {
      if (!batch.contains(step)) continue;
      ROTE_UNROLL
      for (int lane = 0; lane < Lanes; ++lane) {
        Value<C> lane_states[States + 1];
        ROTE_UNROLL
        for (int k = States - 1; k >= 0; --k) lane_states[k] = states[step][k][lane];
        Value<C> value = cast<C>(parameters[step][lane]);
        if constexpr (HasMaster) {
          const C master = states[step][States][lane];
          value = select_current_value<Value<C>>(value, master, cast<C>(cast<T>(master)));
        }
        value = update_parameter<Rule, Value<C>>(update, value, cast<C>(grads[step][lane]),
                                                 lane_states);
        parameters[step].lanes[lane] = cast<T>(value.raw);
        if constexpr (HasMaster) states[step][States].lanes[lane] = value.raw;
        ROTE_UNROLL
        for (int k = States - 1; k >= 0; --k) states[step][k].lanes[lane] = lane_states[k].raw;
      }
      batch.store(entry.arrays[0], step, parameters[step]);
      ROTE_UNROLL
      for (int k = kWideArrays - 1; k >= 0; --k)
        batch.store(entry.arrays[2 + k], step, states[step][k]);
    }
  }

  static void run(const Entry& entry, const Chunk& chunk, const Args& attrs) {
    const Update<Value<C>> update(attrs);
    for_each_batch<Width, Unroll>(entry, chunk,
                                  [&](const auto& batch) { update_batch(entry, batch, update); });
  }
};

}  // namespace rote::gpu
