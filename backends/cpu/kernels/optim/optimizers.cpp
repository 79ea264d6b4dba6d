#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/optim/optimizers.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/loops/tile.h"
#include "backends/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

#include "ops/optim/optimizer_formulas.h"

constexpr Index kBlockSize = 1024;

// Returns a parameter, its gradient and its states, each from element `offset` on.
template <std::size_t States, class T>
std::array<T*, 2 + States> get_arrays(const KernelArgs& args, std::size_t parameter, Index offset,
                                      std::size_t first_array = 0) {
  std::array<T*, 2 + States> arrays = {};
  for (std::size_t k = first_array; k < arrays.size(); ++k)
    arrays[k] = args.mutated<T>(parameter * arrays.size() + k) + offset;
  return arrays;
}

template <class Rule, std::size_t States, class T>
HWY_FLATTEN void update_arrays(const StepAttrs& attrs, std::array<T*, 2 + States> arrays,
                               Index count) {
  const Update<Pack<T>> update(attrs);
  for_each_pack<T>(count, [=](auto at) ROTE_INLINE_LAMBDA {
    Pack<T> states[States + 1];
    for (std::size_t k = 2; k < arrays.size(); ++k) states[k - 2] = at.load(arrays[k]);
    const Pack<T> parameter =
        update_parameter<Rule>(update, at.load(arrays[0]), at.load(arrays[1]), states);
    for (std::size_t k = 2; k < arrays.size(); ++k) at.store(arrays[k], states[k - 2]);
    at.store(arrays[0], parameter);
  });
}

template <class Rule, std::size_t States, class T>
void update_range(const KernelArgs& args, std::size_t parameter, Index offset, Index count) {
  update_arrays<Rule, States>(args.attrs<StepAttrs>(),
                              get_arrays<States, T>(args, parameter, offset), count);
}

// Updates the master copy of a 16-bit parameter and rounds it, one cache-resident block at a time.
template <class Rule, std::size_t States>
void update_master_range(const KernelArgs& args, std::size_t parameter, Index offset, Index count) {
  const std::size_t first_input = parameter * (2 + States);
  const std::size_t master_input = args.attrs<StepAttrs>().count * (2 + States) + parameter;
  const Convert widen = get_converter(kFloat32, args.input(0).dtype());
  const Convert narrow = get_converter(args.input(0).dtype(), kFloat32);
  std::array<float, kBlockSize> widened_buffer;
  std::array<float, kBlockSize> rounded_buffer;
  for (const Index end = offset + count; offset < end; offset += kBlockSize) {
    const Index length = std::min(kBlockSize, end - offset);
    const auto convert = [&](Convert converter, void* to, void* from) {
      converter({to, 0, 1}, {from, 0, 1}, 1, length);
    };
    std::uint16_t* stored = args.mutated<std::uint16_t>(first_input) + offset;
    float* master = args.mutated<float>(master_input) + offset;
    float* widened = widened_buffer.data();
    float* rounded_master = rounded_buffer.data();
    convert(widen, widened, stored);
    convert(narrow, stored, master);
    convert(widen, rounded_master, stored);
    for_each_pack<float>(length, [=](auto at) ROTE_INLINE_LAMBDA {
      at.store(master,
               select_current_value(at.load(widened), at.load(master), at.load(rounded_master)));
    });
    convert(widen, widened, args.mutated<std::uint16_t>(first_input + 1) + offset);
    auto arrays = get_arrays<States, float>(args, parameter, offset, 2);
    arrays[0] = master;
    arrays[1] = widened;
    update_arrays<Rule, States>(args.attrs<StepAttrs>(), arrays, length);
    convert(narrow, stored, master);
  }
}

// Partitions the parameters as one concatenated array, to balance the load between threads.
Launch prepare(KernelSetup& setup, std::size_t stride, Cost& cost,
               void (*update)(const KernelArgs&, std::size_t, Index, Index)) {
  std::vector<Index> starts = {0};
  const std::size_t count = setup.attrs<StepAttrs>().count;
  for (std::size_t p = 0; p < count; ++p) {
    const TensorSpec& parameter = setup.input(p * stride);
    const TensorSpec layout = parameter.densified(get_opmath_dtype(parameter.dtype()), kCPU);
    const bool has_master = setup.has_input(count * stride + p);
    for (std::size_t k = 0; k < stride; ++k)
      setup.read_as(p * stride + k,
                    has_master && k < 2 ? parameter.densified(parameter.dtype(), kCPU) : layout);
    if (has_master) setup.read_as(count * stride + p, layout);
    starts.push_back(starts.back() + layout.numel());
  }
  setup.count_held_bytes(starts.size() * sizeof(Index));
  return [=, &cost](const KernelArgs& args) {
    parallel_for(cost, ceil_div(starts.back(), kBlockSize), kBlockSize,
                 [&](Index begin, Index end) {
                   for (std::size_t p = 0; p + 1 < starts.size(); ++p) {
                     const Index range_begin = std::max(begin * kBlockSize, starts[p]);
                     const Index range_end = std::min(end * kBlockSize, starts[p + 1]);
                     if (range_begin < range_end)
                       update(args, p, range_begin - starts[p], range_end - range_begin);
                   }
                 });
  };
}

template <class Rule, std::size_t States>
void attach_step(std::string_view op) {
  const auto prepare_for_dtype = [op](KernelSetup& setup) {
    static Cost float32_cost(op, kFloat32);
    static Cost float64_cost(op, kFloat64);
    static Cost float16_cost(op, kFloat16);
    static Cost bfloat16_cost(op, kBFloat16);
    if (setup.has_input(setup.attrs<StepAttrs>().count * (2 + States)))
      return prepare(setup, 2 + States,
                     setup.input(0).dtype() == kFloat16 ? float16_cost : bfloat16_cost,
                     update_master_range<Rule, States>);
    return setup.input(0).dtype() == kFloat64
               ? prepare(setup, 2 + States, float64_cost, update_range<Rule, States, double>)
               : prepare(setup, 2 + States, float32_cost, update_range<Rule, States, float>);
  };
  attach(op, {.name = "fused",
              .dtypes = kFloatingDtypes,
              .prepare = prepare_for_dtype,
              .priority = kGeneralPriority});
}

void attach_kernels() {
#define ROTE_ATTACH(name, states) attach_step<name##_update, states>(#name "_step");
  ROTE_UPDATES(ROTE_ATTACH)
#undef ROTE_ATTACH
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif
