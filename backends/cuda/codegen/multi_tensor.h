// Launches a body from device/multi_tensor.h over many tensors. Their addresses are passed in the
// kernel parameters, so that nothing is uploaded and a CUDA graph can capture the launch.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "backends/cuda/codegen/device_kernel.h"
#include "backends/cuda/device/tensor_table.h"

namespace rote::cuda {

/// The maximum element count and offset within one table entry. Kernels index with int.
inline constexpr Index kMaxEntrySize = Index{1} << 30;

/// A table entry whose addresses are not known yet. Its `size` is positive.
template <class Entry>
struct PlannedEntry {
  Entry entry = {};
  std::size_t input = 0;
  std::array<Index, Entry::kArrayCount> byte_offsets = {};
};

template <class Entry, class Args>
class MultiTensorKernel {
 public:
  /// `chunk_size` is the `kChunkSize` of `body`, which is a struct in `header`.
  MultiTensorKernel(KernelSetup& setup, std::string_view header, std::string_view body,
                    Index chunk_size, std::vector<PlannedEntry<Entry>> entries)
      : entries_(std::move(entries)),
        chunk_size_(chunk_size),
        kernel_(setup.device(), {header, formatted("ForEachChunk<{}, {}>", body,
                                                   select_capacity(entries_.size()))}) {
    setup.count_held_bytes(entries_.size() * sizeof(PlannedEntry<Entry>));
  }

  Index count_chunks() const {
    Index chunk_count = 0;
    for (const auto& planned : entries_) chunk_count += ceil_div(planned.entry.size, chunk_size_);
    return chunk_count;
  }

  /// `get_address(input, k)` returns the base address of array k of an entry.
  template <class GetAddress>
  void launch(const Args& args, const GetAddress& get_address) const {
    Table table = {};
    for (auto planned = entries_.begin(); planned != entries_.end();) {
      unsigned block_count = 0;
      for (table.count = 0; table.count < kMaxCapacity && planned != entries_.end(); ++planned) {
        Entry& entry = table.entries[table.count++] = planned->entry;
        for (int k = 0; k < Entry::kArrayCount; ++k)
          entry.arrays[k] =
              static_cast<std::byte*>(get_address(planned->input, k)) + planned->byte_offsets[k];
        entry.first_block = block_count;
        block_count += ceil_div(entry.size, chunk_size_);
      }
      kernel_(block_count, table, args);
      table.block_offset += block_count;
    }
  }

 private:
  static constexpr std::size_t kMaxParameterBytes = 4096;
  static constexpr int kMaxCapacity =
      (kMaxParameterBytes - sizeof(gpu::TensorTable<Entry, 1>) - sizeof(Args)) / sizeof(Entry);
  using Table = gpu::TensorTable<Entry, kMaxCapacity>;

  // The driver copies all declared parameters at each launch, so few entries get a small table.
  static int select_capacity(std::size_t entry_count) {
    return std::min(kMaxCapacity, entry_count <= 16 ? 16 : entry_count <= 64 ? 64 : kMaxCapacity);
  }

  std::vector<PlannedEntry<Entry>> entries_;
  Index chunk_size_;
  DeviceKernel<Table, Args> kernel_;
};

/// For an element-wise body whose last template arguments are its vector width and unroll factor.
/// The inputs are `group_count` groups of `GroupSize` tensors, followed with `HasTrailingArray` by
/// one more tensor for each group. Each group is read in the dense layout of its first tensor.
template <int GroupSize, class Args, bool HasTrailingArray = false>
class ElementwiseListKernel {
 public:
  ElementwiseListKernel(KernelSetup& setup, std::size_t group_count, std::string_view header,
                        std::string_view body_name, std::string_view body_arguments, int unroll)
      : group_count_(group_count),
        kernel_(setup, header,
                formatted("{}<{}, {}, {}>", body_name, body_arguments, get_width(setup), unroll),
                gpu::kThreads * get_width(setup) * unroll, plan_entries(setup)) {}

  Index count_chunks() const { return kernel_.count_chunks(); }

  void launch(const KernelArgs& operands, const Args& args) const {
    kernel_.launch(args, [&](std::size_t first, int k) {
      return operands.mutated<void>(get_input_index(first, k));
    });
  }

 private:
  static constexpr int kArrayCount = GroupSize + (HasTrailingArray ? 1 : 0);
  using Entry = gpu::TensorEntry<kArrayCount>;

  // For array `k` of the group whose first input is `first`.
  std::size_t get_input_index(std::size_t first, int k) const {
    return k < GroupSize ? first + k : group_count_ * GroupSize + first / GroupSize;
  }

  // The last array of a group has the widest dtype.
  Index get_width(const KernelSetup& setup) const {
    return KernelSetup::kFullAlignment /
           element_size(setup.input(get_input_index(0, kArrayCount - 1)).dtype());
  }

  std::vector<PlannedEntry<Entry>> plan_entries(KernelSetup& setup) const {
    std::vector<PlannedEntry<Entry>> entries;
    for (std::size_t first = 0; first < group_count_ * GroupSize; first += GroupSize) {
      const TensorSpec& spec = setup.input(first);
      const auto get_dtype = [&](int k) { return setup.input(get_input_index(first, k)).dtype(); };
      for (int k = 0; k < kArrayCount; ++k)
        setup.read_as(get_input_index(first, k), spec.densified(get_dtype(k), setup.device()));
      for (Index offset = 0; offset < spec.numel(); offset += kMaxEntrySize) {
        PlannedEntry<Entry>& planned = entries.emplace_back();
        planned.entry.size = static_cast<int>(std::min(kMaxEntrySize, spec.numel() - offset));
        planned.input = first;
        for (int k = 0; k < kArrayCount; ++k)
          planned.byte_offsets[k] = offset * element_size(get_dtype(k));
      }
    }
    return entries;
  }

  std::size_t group_count_;
  MultiTensorKernel<Entry, Args> kernel_;
};

}  // namespace rote::cuda
