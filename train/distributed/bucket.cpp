#include "train/distributed/bucket.h"

#include <algorithm>

namespace rote::distributed {
namespace {

constexpr int64_t kAlignedElements = 32;

}  // namespace

Bucket::Bucket(std::vector<std::size_t> parameter_indices, TensorList parameters)
    : parameter_indices_(std::move(parameter_indices)),
      transport_(&get_transport(parameters[parameter_indices_[0]].device())) {
  int64_t length = 0;
  for (const std::size_t member : parameter_indices_) {
    slots_.emplace_back(parameters[member].spec().densified(), length);
    length +=
        (parameters[member].numel() + kAlignedElements - 1) / kAlignedElements * kAlignedElements;
  }
  const Tensor& first = parameters[parameter_indices_[0]];
  send_buffer_ =
      zeros(length, first.options().dtype(transport_->get_reduction_dtype(first.dtype())));
}

Tensor Bucket::get_member_view(const Tensor& flat, std::size_t member) const {
  const auto& [layout, offset] = slots_[member];
  return flat.as_strided(layout.sizes(), layout.strides(), offset).detach();
}

void Bucket::send(TensorList gradients, double scale) {
  for (std::size_t m = 0; m < parameter_indices_.size(); ++m) {
    const Tensor& gradient = gradients[parameter_indices_[m]];
    Tensor view = get_member_view(send_buffer_, m);
    if (gradient.defined()) mul_out(view, gradient.to_dense().to(send_buffer_.dtype()), scale);
    else view.zero_();
  }
  sums_ = empty_like(send_buffer_);  // A new buffer: the last step's gradients may be in use.
  transport_->all_reduce(send_buffer_, sums_, ReduceOp::Sum);
}

std::vector<Tensor> Bucket::receive() {
  transport_->finish();
  const Tensor sums = std::exchange(sums_, {}).to(slots_[0].first.dtype());
  std::vector<Tensor> views;
  views.reserve(parameter_indices_.size());
  for (std::size_t m = 0; m < parameter_indices_.size(); ++m)
    views.push_back(get_member_view(sums, m));
  return views;
}

std::vector<Bucket> make_buckets(const std::vector<std::size_t>& order, TensorList parameters,
                                 int64_t first_bytes, int64_t bytes) {
  struct OpenBucket {
    std::vector<std::size_t> parameter_indices = {};
    std::size_t bytes = 0;
  };
  std::vector<Bucket> buckets;
  std::vector<OpenBucket> open_buckets;
  for (const std::size_t index : order) {
    auto bucket = std::ranges::find_if(open_buckets, [&](const OpenBucket& other) {
      const Tensor& first = parameters[other.parameter_indices[0]];
      return first.dtype() == parameters[index].dtype() &&
             first.device() == parameters[index].device();
    });
    if (bucket == open_buckets.end()) bucket = open_buckets.emplace(open_buckets.end());
    bucket->parameter_indices.push_back(index);
    bucket->bytes += parameters[index].nbytes();
    if (std::cmp_less(bucket->bytes, buckets.empty() ? first_bytes : bytes)) continue;
    buckets.emplace_back(std::move(bucket->parameter_indices), parameters);
    open_buckets.erase(bucket);
  }
  for (OpenBucket& bucket : open_buckets)
    buckets.emplace_back(std::move(bucket.parameter_indices), parameters);
  return buckets;
}

}  // namespace rote::distributed
