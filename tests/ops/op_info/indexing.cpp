// OpInfo entries of ops that gather, scatter, sort and resample along one axis.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "op_info.h"

namespace rote::test {
namespace {

// A tensor's shape, and one of its axes.
struct AxisLayout {
  AxisLayout(Random& random, Index scale)
      : shape(sample_nonscalar_shape(random, scale)),
        axis(random.between(0, std::ssize(shape) - 1)) {}

  Index size() const { return shape[axis]; }

  Shape with_length(Index length) const { return replace_along_axis(shape, length); }

  Shape replace_along_axis(Shape index, Index position) const {
    index[axis] = position;
    return index;
  }

  Values line(const Tensor& x, const Shape& base_index) const {
    Values values(x.size(axis));
    for (Index i = 0; i < x.size(axis); ++i) values[i] = at(x, replace_along_axis(base_index, i));
    return values;
  }

  /// Builds each 1-D slice along `axis` by calling `make` with the index of its first element.
  Tensor tabulate_lines(Index length, const std::function<Values(const Shape&)>& make) const {
    const Tensor result = empty(with_length(length), kFloat64);
    for_each_index(with_length(1), [&](const Shape& base_index) {
      const Values values = make(base_index);
      for (Index i = 0; i < length; ++i) put(result, replace_along_axis(base_index, i), values[i]);
    });
    return result;
  }

  Shape shape;
  Index axis;
};

enum class Action : std::uint8_t { Gather, Copy, Add };

OpInfo make_indexing_op_info(std::string op, Action action, bool by_element) {
  const auto sample_inputs = [=](Random& random, Index scale) {
    const AxisLayout layout(random, scale);
    const bool from_end = random.random_bool();
    // Copy indices are unique: as in PyTorch, every copy to a repeated index receives a gradient,
    // although only the last one takes effect.
    const Index count = random.between(1, action == Action::Copy ? layout.size() : 6);
    const Tensor indices = layout.tabulate_lines(count, [&](const Shape&) {
      const Shape order = random.permutation(layout.size());
      Values chosen(count);
      for (Index i = 0; i < count; ++i)
        chosen[i] = static_cast<double>(
            order[action == Action::Copy ? i : random.between(0, layout.size() - 1)] -
            (from_end && random.random_bool() ? layout.size() : 0));
      return chosen;
    });
    const Tensor index =
        by_element ? indices : indices.movedim(layout.axis, -1).reshape({-1, count})[0];
    Tensors inputs = {random.uniform(layout.shape, -3, 3),
                      index.to(random.random_bool() ? kInt64 : kInt32)};
    if (action != Action::Gather)
      inputs.push_back(random.uniform(layout.with_length(count), -3, 3));
    const auto reference = [=](const Tensors& x) {
      return layout.tabulate_lines(
          action == Action::Gather ? count : layout.size(), [&](const Shape& base_index) {
            Values line = layout.line(x[0], base_index);
            Values gathered = by_element ? layout.line(x[1], base_index) : get_values(x[1]);
            for (Index i = 0; i < count; ++i) {
              double& element =
                  line[(static_cast<Index>(gathered[i]) + layout.size()) % layout.size()];
              if (action == Action::Gather) gathered[i] = element;
              else
                element = (action == Action::Add ? element : 0) +
                          at(x[2], layout.replace_along_axis(base_index, i));
            }
            return action == Action::Gather ? gathered : line;
          });
    };
    return Sample{
        inputs,
        reference,
        {{"dim", std::to_string(layout.axis)}, {"from_end", from_end ? "true" : "false"}}};
  };
  return {std::move(op), sample_inputs, 3, true};
}

// The options change only the gradient, which the OpInfo of index_select_backward checks.
Sample sample_embedding(Random& random, Index scale) {
  const Index row_count = random.between(1, 5 * scale);
  const Index width = random.between(1, 6 * scale);
  const Index index_count = random.between(1, 9 * scale);
  const auto reference = [=](const Tensors& x) {
    return tabulate({index_count, width}, [&](const Shape& index) {
      return at(x[0], {static_cast<Index>(at(x[1], index[0])), index[1]});
    });
  };
  return {
      {random.uniform({row_count, width}, -3, 3),
       random.integers({index_count}, 0, row_count - 1).to(random.random_bool() ? kInt64 : kInt32)},
      reference};
}

Sample sample_select_backward(Random& random, Index scale) {
  const AxisLayout layout(random, scale);
  const Index size = random.between(1, 4);
  const Index padding_idx = random.between(-1, size - 1);
  const bool from_end = random.random_bool();
  const bool averages = random.random_bool();
  const auto reference = [=](const Tensors& x) {
    return layout.tabulate_lines(size, [&](const Shape& base_index) {
      const Values grads = layout.line(x[0], base_index);
      Values sums(size);
      Values counts(size);
      for (Index i = 0; i < layout.size(); ++i) {
        const Index target = (static_cast<Index>(at(x[1], i)) + size) % size;
        sums[target] += target == padding_idx ? 0 : grads[i];
        ++counts[target];
      }
      for (Index i = 0; averages && i < size; ++i) sums[i] /= std::max(counts[i], 1.0);
      return sums;
    });
  };
  return {{random.uniform(layout.shape, -3, 3),
           random.integers({layout.size()}, from_end ? -size : 0, size - 1)},
          reference,
          {{"dim", std::to_string(layout.axis)},
           {"from_end", from_end ? "true" : "false"},
           {"size", std::to_string(size)},
           {"padding_idx", std::to_string(padding_idx)},
           {"scale_grad_by_freq", averages ? "true" : "false"}}};
}

OpInfo make_scan_op_info(std::string op, bool multiplies) {
  const auto sample_inputs = [=](Random& random, Index scale) {
    const AxisLayout layout(random, scale);
    const auto reference = [=](const Tensors& x) {
      return layout.tabulate_lines(layout.size(), [&](const Shape& base_index) {
        Values line = layout.line(x[0], base_index);
        std::partial_sum(line.begin(), line.end(), line.begin(),
                         [=](double a, double b) { return multiplies ? a * b : a + b; });
        return line;
      });
    };
    return Sample{{multiplies ? sample_factors(random, layout.shape, scale)
                              : random.uniform(layout.shape, -3, 3)},
                  reference,
                  {{"dim", std::to_string(layout.axis)}}};
  };
  return {std::move(op), sample_inputs, 1, true};
}

Sample sample_flip(Random& random, Index scale) {
  const Shape shape = sample_nonscalar_shape(random, scale);
  Shape axes = random.permutation(std::ssize(shape));
  axes.resize(random.between(0, std::ssize(shape)));
  const auto reference = [=](const Tensors& x) {
    return tabulate(shape, [&](Shape index) {
      for (const Index axis : axes) index[axis] = shape[axis] - 1 - index[axis];
      return at(x[0], index);
    });
  };
  return {{random.uniform(shape, -3, 3)}, reference, {{"dims", to_string(IntArrayRef(axes))}}};
}

Sample sample_argsort(Random& random, Index scale) {
  const AxisLayout layout(random, scale);
  const bool descending = random.random_bool();
  const Index count =
      random.random_bool() ? layout.size() : random.between(1, std::min<Index>(layout.size(), 9));
  const auto reference = [=](const Tensors& x) {
    return layout.tabulate_lines(count, [&](const Shape& base_index) {
      const Values line = layout.line(x[0], base_index);
      Values order(line.size());
      std::ranges::iota(order, 0);
      std::ranges::stable_sort(
          order, {}, [&](double i) { return (descending ? -1 : 1) * line[static_cast<Index>(i)]; });
      return order;
    });
  };
  return {{random.uniform(layout.shape, -3, 3)},
          reference,
          {{"dim", std::to_string(layout.axis)},
           {"descending", descending ? "true" : "false"},
           {"count", std::to_string(count)}}};
}

Sample sample_search(Random& random, Index scale) {
  AxisLayout layout(random, scale);
  layout.axis = std::ssize(layout.shape) - 1;
  const bool right = random.random_bool();
  const Index length = random.between(1, 5 * scale);
  Tensor sorted = layout.tabulate_lines(length, [&](const Shape&) {
    Values line = get_values(random.integers({length}, -4, 4));
    std::ranges::sort(line);
    return line;
  });
  if (random.random_bool()) sorted = sorted.view({-1, length})[0];
  const auto reference = [=](const Tensors& x) {
    return tabulate(layout.shape, [&](Shape index) {
      const double value = at(x[1], index);
      double count = 0;
      for (index.back() = 0; index.back() < length; ++index.back())
        count += at(x[0], index) < value || (right && at(x[0], index) == value) ? 1 : 0;
      return count;
    });
  };
  return {{sorted, random.integers(layout.shape, -5, 5).to(kFloat64)},
          reference,
          {{"right", right ? "true" : "false"}}};
}

Sample sample_mask(Random& random, Index scale) {
  const Tensor mask = random.integers(sample_nonscalar_shape(random, scale), 0, 1).to(kBool);
  const Index count = random.between(1, mask.numel());
  const auto reference = [=](const Tensors& x) {
    const Values flags = get_values(x[0]);
    Values positions;
    for (std::size_t i = 0; i < flags.size(); ++i) {
      if (flags[i] != 0) positions.push_back(static_cast<double>(i));
    }
    positions.resize(count, static_cast<double>(flags.size()));
    return tensor(positions, kFloat64);
  };
  return {{mask}, reference, {{"count", std::to_string(count)}}};
}

Sample sample_weighted_rows(Random& random, Index scale) {
  const Index height = random.between(1, 5 * scale);
  const Index width = random.random_bool() ? 1 : random.between(1, 6 * scale);
  Shape pointers = {0};
  for (Index lists = random.between(1, 4 * scale); lists > 0; --lists)
    pointers.push_back(pointers.back() + random.between(0, 3 + scale));
  const Index entries = pointers.back() + 1;
  const auto reference = [=](const Tensors& x) {
    return tabulate({std::ssize(pointers) - 1, width}, [&](const Shape& index) {
      double sum = 0;
      for (Index j = pointers[index[0]]; j < pointers[index[0] + 1]; ++j)
        sum += (x[1].defined() ? at(x[1], j) : 1) *
               at(x[0], {static_cast<Index>(at(x[3], j)), index[1]});
      return sum;
    });
  };
  return {{random.uniform({height, width}, -3, 3),
           random.random_bool() ? random.uniform({entries}, -3, 3) : Tensor(), tensor(pointers),
           random.integers({entries}, 0, height - 1)},
          reference};
}

Sample sample_sampled_products(Random& random, Index scale) {
  const Index width = random.between(1, 4 * scale);
  const Index entries = random.between(1, 9 * scale);
  const auto reference = [=](const Tensors& x) {
    return tabulate(entries, [&](const Shape& j) {
      double sum = 0;
      for (Index k = 0; k < width; ++k)
        sum += at(x[0], {static_cast<Index>(at(x[2], j)), k}) *
               at(x[1], {static_cast<Index>(at(x[3], j)), k});
      return sum;
    });
  };
  return {{random.uniform({3, width}), random.uniform({5, width}), random.integers({entries}, 0, 2),
           random.integers({entries}, 0, 4)},
          reference};
}

// The other methods have their tests in functions_test.cpp.
Sample sample_resample(Random& random, Index scale) {
  const AxisLayout layout(random, scale);
  const Index to = random.between(1, 2 * layout.size());
  const bool is_linear = random.random_bool();
  const Index step_in_eighths = 8 * (layout.size() - 1) / to;
  const auto reference = [=](const Tensors& x) {
    return layout.tabulate_lines(to, [&](const Shape& base_index) {
      const Values line = layout.line(x[0], base_index);
      Values result(to);
      for (Index i = 0; i < to; ++i) {
        const Index first = is_linear ? i * step_in_eighths / 8 : i * layout.size() / to;
        const Index end = ((i + 1) * layout.size() + to - 1) / to;
        result[i] = is_linear ? std::lerp(line[first], line[std::min(first + 1, layout.size() - 1)],
                                          static_cast<double>(i * step_in_eighths % 8) / 8)
                              : std::accumulate(line.begin() + first, line.begin() + end, 0.0) /
                                    static_cast<double>(end - first);
      }
      return result;
    });
  };
  return {{random.uniform(layout.shape, -3, 3)},
          reference,
          {{"dim", std::to_string(layout.axis)},
           {"from", std::to_string(layout.size())},
           {"to", std::to_string(to)},
           {"method", is_linear ? "linear" : "area"},
           {"step", std::to_string(static_cast<double>(step_in_eighths) / 8)},
           {"align_corners", "true"}}};
}

}  // namespace

std::vector<OpInfo> get_indexing_op_infos() {
  return {
      make_indexing_op_info("index_select", Action::Gather, false),
      {"index_select_backward", sample_select_backward},
      {"embedding", sample_embedding, 1, true},
      make_indexing_op_info("gather", Action::Gather, true),
      make_indexing_op_info("index_copy", Action::Copy, false),
      make_indexing_op_info("scatter", Action::Copy, true),
      make_indexing_op_info("index_add", Action::Add, false),
      make_indexing_op_info("scatter_add", Action::Add, true),
      make_scan_op_info("cumsum", false),
      make_scan_op_info("cumprod", true),
      {"flip", sample_flip, 1, true},
      {"argsort", sample_argsort, 0, true},
      {"searchsorted", sample_search, 0, true},
      {"true_positions", sample_mask, 0},
      {"weighted_rows", sample_weighted_rows, 0, true},
      {"sampled_products", sample_sampled_products, 0},
      {"resample", sample_resample},
  };
}

}  // namespace rote::test
