#include "backends/cuda/codegen/rows.h"

#include <algorithm>
#include <numeric>

namespace rote::cuda {

int get_max_vector_width(const KernelSetup& setup, Dtype dtype) {
  std::size_t alignment = KernelSetup::kFullAlignment;
  for (std::size_t i = 0; i < setup.input_count(); ++i) {
    if (is_floating_point(setup.input(i).dtype()) && setup.input(i).rank() > 0)
      alignment = std::min(alignment, setup.input_alignment(i));
  }
  for (std::size_t o = 0; o < setup.output_count(); ++o)
    alignment = std::min(alignment, setup.output_alignment(o));
  return alignment == KernelSetup::kFullAlignment
             ? static_cast<int>(alignment / element_size(dtype))
             : 1;
}

RowLayout::RowLayout(const KernelSetup& setup, gpu::Rows rows, RowOptions options) : rows_(rows) {
  constexpr std::size_t kMaxHeldBytes = 128;  // In one thread's registers.
  constexpr Index kPreferredElements = 16;
  const Dtype dtype = setup.input(0).dtype();
  const auto max_held = static_cast<Index>(kMaxHeldBytes / element_size(get_opmath_dtype(dtype)));
  const bool is_held = rows.length > 0 && rows.length <= max_held * gpu::kThreads;
  int width = get_max_vector_width(setup, dtype);
  if (is_held || !options.allows_ragged || rows.length == 0)
    width = static_cast<int>(std::gcd(Index{width}, rows.length));
  const Index vectors = rows.length / width;

  if (!is_held) threads_ = gpu::kThreads;
  else if (rows.length <= Index{options.max_warp_elements} * gpu::kWarp)
    threads_ = round_up_to_power_of_two(ceil_div(vectors, 2), gpu::kWarp);
  else
    threads_ = round_up_to_power_of_two(ceil_div(rows.length, kPreferredElements), gpu::kThreads);
  // Rounding long counts up keeps the number of compiled variants small.
  Index steps = is_held ? ceil_div(vectors, threads_) : 0;
  if (steps > 8) steps = ceil_div(steps, 4) * 4;
  type_ = formatted("Row<{}, {}, {}, {}, {}>", type_name(get_opmath_dtype(dtype)), threads_, steps,
                    width, rows.length % width != 0);
}

}  // namespace rote::cuda
