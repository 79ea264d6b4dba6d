// argsort, on CUB's radix sort, and searchsorted.
#include "backends/cuda/codegen/slices.h"
#include "backends/cuda/kernels/tensor/selection.h"
#include "base/fail.h"

namespace rote::cuda {
namespace {

constexpr std::string_view kHeader = "tensor/sorting.h";

// With many results per row, all elements are sorted at once by row and value. A 64-bit value
// leaves no key bits for the row, so a second, stable sort orders those by row.
Launch prepare_argsort(KernelSetup& setup) {
  const SortedRows layout = SortedRows::to_sort(setup);
  if (can_select(layout)) return prepare_selection(setup, layout);
  const gpu::Slices all = {layout.rows, layout.length, 1, layout.length};
  LaunchSequence steps(setup);
  KeyValuePairs scratch(steps, count_indices(all));
  KeyValuePairs sorted(steps, count_indices(all));
  add_for_each_index(
      steps, kHeader,
      formatted("OrderKeys<{}, {}>", type_name(layout.dtype), setup.attrs<SortAttrs>().descending),
      all, {scratch.keys, scratch.values, steps.input(0)});
  const bool keys_have_rows = element_size(layout.dtype) == 4;
  add_sort(steps, scratch, sorted,
           keys_have_rows ? (static_cast<std::uint64_t>(layout.rows) << 32) - 1 : UINT64_MAX);
  if (!keys_have_rows && layout.rows > 1) {
    add_for_each_index(steps, kHeader, "RowKeys", all, {sorted.keys, sorted.values});
    std::swap(scratch, sorted);
    add_sort(steps, scratch, sorted, layout.rows - 1);
  }
  add_for_each_index(steps, kHeader, "PositionsInRows",
                     {layout.rows, layout.length, 1, layout.count},
                     {steps.output(), sorted.values});
  return steps.finish();
}

Launch prepare_search(KernelSetup& setup) {
  const SortedRows layout = SortedRows::to_search(setup);
  LaunchSequence steps(setup);
  add_for_each_index(
      steps, kHeader,
      formatted("Search<{}, {}>", type_name(layout.dtype), setup.attrs<SearchAttrs>().right),
      {layout.rows, layout.length, 1, layout.count},
      {steps.output(), steps.input(0), steps.input(1)});
  return steps.finish();
}

[[maybe_unused]] const bool kAttached = [] {
  attach("argsort", "select or sort", kAllDtypes, prepare_argsort);
  attach("searchsorted", "bisection", kAllDtypes, prepare_search);
  return true;
}();

}  // namespace
}  // namespace rote::cuda
