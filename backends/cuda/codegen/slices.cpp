#include "backends/cuda/codegen/slices.h"

#include <bit>

#include "backends/cuda/codegen/device_kernel.h"
#include "backends/cuda/runtime/stream_state.h"
#include "backends/cuda/vendor/sort.h"
#include "base/fail.h"

namespace rote::cuda {
namespace {

void check_sort_error(const char* error) {
  if (error != nullptr) fail("CUB failed to sort: {}", error);
}

}  // namespace

void add_for_each_index(LaunchSequence& steps, std::string_view header, std::string_view body,
                        const gpu::Slices& slices, ArrayRef<BufferRef> arrays,
                        gpu::DeviceAssertBuffer asserts) {
  if (count_indices(slices) == 0) return;
  const DeviceKernel<gpu::Slices, gpu::Arrays> kernel(
      steps.device(),
      {header, formatted("ForEachIndex<{}, {}>", body, index_type(count_indices(slices)))});
  steps.add([kernel, slices, asserts, arrays = arrays.vec()](const KernelArgs& args) {
    gpu::Arrays addresses = {{}, asserts};
    for (std::size_t k = 0; k < arrays.size(); ++k)
      addresses.addresses[k] = arrays[k].defined() ? arrays[k].at(args) : nullptr;
    kernel(get_block_count(count_indices(slices)), slices, addresses);
  });
}

void add_sort(LaunchSequence& steps, const KeyValuePairs& from, const KeyValuePairs& to,
              std::uint64_t max_key) {
  const Index count = from.keys.spec.numel();
  const int bits = std::max<int>(1, std::bit_width(max_key));
  std::size_t required_bytes = 0;
  check_sort_error(rote_cuda_sort_pairs(nullptr, &required_bytes, nullptr, nullptr, nullptr,
                                        nullptr, count, bits, nullptr));
  steps.add([from = from, to = to, count, bits, required_bytes,
             workspace = steps.temporary(kUInt8, static_cast<Index>(required_bytes)),
             device = steps.device()](const KernelArgs& args) {
    std::size_t bytes = required_bytes;
    check_sort_error(rote_cuda_sort_pairs(workspace.at(args), &bytes, from.keys.at<Index>(args),
                                          to.keys.at<Index>(args), from.values.at<Index>(args),
                                          to.values.at<Index>(args), count, bits,
                                          StreamState::current(device).handle()));
  });
}

}  // namespace rote::cuda
