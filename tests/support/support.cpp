#include "support.h"

#include <algorithm>
#include <numeric>
#include <sstream>

namespace rote::test {
namespace {

Index compute_offset(const Tensor& tensor, IntArrayRef index) {
  Index offset = 0;
  const std::size_t skipped = index.size() - tensor.sizes().size();
  for (std::size_t axis = 0; axis < tensor.sizes().size(); ++axis) {
    if (tensor.sizes()[axis] != 1) offset += index[skipped + axis] * tensor.strides()[axis];
  }
  return offset;
}

}  // namespace

void put(const Tensor& tensor, IntArrayRef index, double value) {
  visit_dtype(tensor.dtype(), [&]<class T>(T) {
    tensor.transient_data_ptr<T>()[compute_offset(tensor, index)] = Scalar(value).to<T>();
  });
}

Shape Random::shape(Index max_rank, Index max_extent) {
  Shape extents(between(0, max_rank));
  for (Index& extent : extents) extent = between(1, max_extent);
  return extents;
}

Shape Random::permutation(Index count) {
  Shape order(count);
  std::ranges::iota(order, 0);
  std::ranges::shuffle(order, engine_);
  return order;
}

Tensor Random::uniform(const Shape& shape, double low, double high) {
  return tabulate(shape, [&](const Shape&) {
    return static_cast<float>(low + (high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53);
  });
}

Tensor Random::integers(const Shape& shape, Index low, Index high) {
  return tabulate(
      shape, [&](const Shape&) { return static_cast<double>(between(low, high)); }, kInt64);
}

Tensor Random::make_noncontiguous(const Tensor& tensor) {
  Shape strides(tensor.dim());
  Index stride = between(0, 3) == 0 ? 2 : 1;
  for (const Index axis : permutation(tensor.dim())) {
    strides[axis] = stride;
    stride *= tensor.size(axis) + between(0, 2) / 2;
  }
  const Index offset = between(0, 3);
  Tensor result =
      empty(stride + offset, tensor.dtype()).as_strided(tensor.sizes(), strides, offset).detach();
  for_each_index(tensor.sizes(),
                 [&](const Shape& index) { put(result, index, at(tensor, index)); });
  return result;
}

double at(const Tensor& tensor, IntArrayRef index) {
  return visit_dtype(tensor.dtype(), [&]<class T>(T) {
    return Scalar(tensor.transient_data_ptr<T>()[compute_offset(tensor, index)]).toDouble();
  });
}

void for_each_index(IntArrayRef shape, const std::function<void(const Shape&)>& visit) {
  if (std::ranges::contains(shape, 0)) return;
  Shape index(shape.size());
  for (;;) {
    visit(index);
    std::size_t axis = shape.size();
    while (axis > 0 && ++index[axis - 1] == shape[axis - 1]) index[--axis] = 0;
    if (axis == 0) return;
  }
}

Values get_values(const Tensor& tensor) {
  Values values;
  for_each_index(tensor.sizes(), [&](const Shape& index) { values.push_back(at(tensor, index)); });
  return values;
}

Tensor tabulate(IntArrayRef shape, const std::function<double(const Shape&)>& value, Dtype dtype) {
  Tensor result = empty(shape, dtype);
  for_each_index(shape, [&](const Shape& index) { put(result, index, value(index)); });
  return result;
}

std::string describe_mismatch(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (!actual.defined()) return "undefined";
  if (actual.sizes() != expected.sizes())
    return to_string(actual.sizes()) + " is not " + to_string(expected.sizes());
  const Values a = get_values(actual);
  const Values b = get_values(expected);
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    if (std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= tolerance * (1 + std::abs(b[i]))) continue;
    std::ostringstream text;
    text.precision(10);
    text << "element " << i << " of " << to_string(actual.spec()) << " is " << a[i] << ", not "
         << b[i];
    return text.str();
  }
  return "";
}

std::string describe_bit_mismatch(const Tensor& actual, const Tensor& expected) {
  if (std::string mismatch = describe_mismatch(actual, expected); !mismatch.empty())
    return mismatch;
  if (actual.dtype() != expected.dtype())
    return to_string(actual.dtype()) + " is not " + to_string(expected.dtype());
  const auto get_element = [](const Tensor& tensor, const Shape& index) {
    const auto* data = static_cast<const char*>(tensor.transient_data_ptr());
    return std::string_view(data + compute_offset(tensor, index) * tensor.element_size(),
                            tensor.element_size());
  };
  std::string mismatch;
  for_each_index(actual.sizes(), [&](const Shape& index) {
    if (mismatch.empty() && get_element(actual, index) != get_element(expected, index))
      mismatch = "element " + to_string(IntArrayRef(index)) + " of " + to_string(actual.spec()) +
                 " has other bits for " + std::to_string(at(actual, index));
  });
  return mismatch;
}

std::string capture_error_message(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

void check_gradients(const std::function<Tensor(const Tensors&)>& function, const Tensors& inputs) {
  const Tensor output = function(inputs);
  const Tensor weights = Random(7).uniform(output.sizes().vec());
  output.backward(weights);

  const NoGradGuard no_grad;
  const auto objective = [&, w = get_values(weights)] {
    const Values values = get_values(function(inputs));
    return std::inner_product(values.begin(), values.end(), w.begin(), 0.0);
  };
  constexpr double kStep = 1e-7;
  for (const Tensor& input : inputs) {
    if (!input.requires_grad()) continue;
    const Tensor expected = tabulate(input.sizes(), [&](const Shape& index) {
      const double middle = at(input, index);
      put(input, index, middle + kStep);
      const double above = objective();
      put(input, index, middle - kStep);
      const double below = objective();
      put(input, index, middle);
      return (above - below) / (2 * kStep);
    });
    INFO("the gradient of input ", &input - inputs.data());
    CHECK_CLOSE(input.grad().defined() ? input.grad() : zeros_like(input), expected, 2e-5);
  }
}

void check_second_derivatives(const std::function<Tensor(const Tensors&)>& function,
                              const Tensors& inputs) {
  Tensors leaves;
  std::ranges::copy_if(inputs, std::back_inserter(leaves), &Tensor::requires_grad);
  for (const Tensor& leaf : leaves) leaf.mutable_grad() = Tensor();
  // The sine makes the output gradient of `function` depend on the inputs too.
  const auto gradients = [&](const Tensors& x) {
    const AutoGradMode recording(true);
    const Tensor output = function(x).sin();
    Tensors flat = {leaves[0].flatten()};
    for (const Tensor& part : autograd::grad(
             output, leaves, Random(8).uniform(output.sizes().vec()), true, true, true)) {
      if (part.defined()) flat.push_back(part.flatten());
    }
    return cat(flat);
  };
  INFO("second derivatives");
  check_gradients(gradients, inputs);
}

ScopeExit with_cache_mode(CacheMode mode) {
  const CacheMode previous = cache_mode();
  set_cache_mode(mode);
  return ScopeExit([=] { set_cache_mode(previous); });
}

ScopeExit with_cache_limits(const std::string& cache, CacheLimits limits) {
  const CacheLimits previous = cache_stats(cache).limits;
  set_cache_limits(cache, limits);
  return ScopeExit([=] { set_cache_limits(cache, previous); });
}

ScopeExit with_threads(int count) {
  const int previous = get_num_threads();
  set_num_threads(count);
  return ScopeExit([=] { set_num_threads(previous); });
}

}  // namespace rote::test
