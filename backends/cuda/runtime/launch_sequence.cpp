#include "backends/cuda/runtime/launch_sequence.h"

namespace rote::cuda {

BufferRef BufferRef::viewed(IntArrayRef sizes, IntArrayRef strides) const {
  BufferRef view = *this;
  if (defined() && !is_host_scalar()) view.spec = spec.with_layout(sizes, strides);
  return view;
}

BufferRef LaunchSequence::input(std::size_t i) const {
  return {BufferRef::Kind::Input, i, setup_.input_as_read(i), setup_.input_alignment(i)};
}

BufferRef LaunchSequence::output(std::size_t o) const {
  return {BufferRef::Kind::Output, o, setup_.output_as_written(o), setup_.output_alignment(o)};
}

// An operand that is not copied may still have different strides along axes of size 1.
BufferRef LaunchSequence::input(std::size_t i, const TensorSpec& form) {
  setup_.read_as(i, form);
  return input(i).viewed(form.sizes(), form.strides());
}

BufferRef LaunchSequence::output(std::size_t o, const TensorSpec& form) {
  setup_.write_as(o, form);
  return output(o).viewed(form.sizes(), form.strides());
}

BufferRef LaunchSequence::temporary(Dtype dtype, IntArrayRef sizes) {
  constexpr std::size_t kVendorAlignment = 256;
  BufferRef array = {BufferRef::Kind::Temporary, workspace_bytes_,
                     TensorSpec(dtype, device(), sizes)};
  workspace_bytes_ +=
      ceil_div(static_cast<Index>(array.spec.span_bytes()), kVendorAlignment) * kVendorAlignment;
  setup_.reserve_workspace(workspace_bytes_);
  return array;
}

Launch LaunchSequence::finish() {
  constexpr std::size_t kBytesPerStep = 4096;
  setup_.count_held_bytes(steps_.size() * kBytesPerStep);
  if (steps_.size() == 1) return std::move(steps_[0]);
  return [steps = std::move(steps_)](const KernelArgs& args) {
    for (const Launch& step : steps) step(args);
  };
}

}  // namespace rote::cuda
