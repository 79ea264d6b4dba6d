// Each operand gets a dimension for every label, of size 1 if it lacks that label. Operands are
// then contracted pairwise with a batched matmul, in a greedy order, and each label is summed once
// no other operand uses it.
#include <algorithm>
#include <cctype>

#include "ops/helpers.h"
#include "ops/linalg/contraction.h"

namespace rote {
namespace {

// A label is a letter's character code or, for an ellipsis dimension, its negative index from the
// end.
using Labels = Dims;

constexpr std::string_view kEllipsis = "...";

// `rank` is the operand's rank, which determines how many dimensions an ellipsis covers.
Labels parse_term(std::string_view term, int64_t rank, std::optional<int64_t> ellipsis_rank = {}) {
  Labels labels;
  const std::size_t dots = term.find(kEllipsis);
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t label = -ellipsis_rank.value_or(rank - std::ssize(term) + 3); label < 0; ++label)
        labels.push_back(label);
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      fail("einsum: term '{}' must contain only letters and at most one ellipsis", term);
    }
  }
  if (!ellipsis_rank && std::ssize(labels) != rank)
    fail("einsum: term '{}' does not match an operand with {} dimensions", term, rank);
  return labels;
}

bool has_label(IntArrayRef labels, int64_t label) { return std::ranges::contains(labels, label); }

struct Equation {
  std::vector<Labels> inputs;
  Labels all;  // The output labels, followed by the summed labels.
  int64_t result_rank;

  Equation(std::string text, TensorList operands) {
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    std::string_view rest = std::string_view(text).substr(0, arrow);
    if (std::ranges::count(rest, ',') + 1 != std::ssize(operands))
      fail("einsum: equation '{}' has {} input terms, but there are {} operands", text,
           std::ranges::count(rest, ',') + 1, operands.size());
    Labels used;
    for (const Tensor& operand : operands) {
      const std::string_view term = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(rest.size(), term.size() + 1));
      used.append(inputs.emplace_back(parse_term(term, operand.dim())));
    }
    std::ranges::sort(used);
    if (arrow != std::string::npos)
      all = parse_term(std::string_view(text).substr(arrow + 2), 0,
                       used.empty() ? 0 : std::max<int64_t>(-used[0], 0));
    for (const int64_t label : used) {
      if (arrow == std::string::npos && !has_label(all, label) &&
          (label < 0 || std::ranges::count(used, label) == 1))
        all.push_back(label);
    }
    for (const int64_t label : all) {
      if (!has_label(used, label) || std::ranges::count(all, label) > 1)
        fail(
            "einsum: each output label in '{}' must appear in an input term, and only once in the "
            "output",
            text);
    }
    result_rank = std::ssize(all);
    for (const int64_t label : used) {
      if (!has_label(all, label)) all.push_back(label);
    }
  }
};

Tensor align_labels(Tensor operand, Labels operand_labels, const Labels& all) {
  // A repeated label selects the diagonal, which becomes the last dimension.
  for (std::size_t first = 0; first < operand_labels.size();) {
    const int64_t label = operand_labels[first];
    const auto second = std::find(operand_labels.begin() + first + 1, operand_labels.end(), label) -
                        operand_labels.begin();
    if (second == std::ssize(operand_labels)) {
      ++first;
      continue;
    }
    if (operand.size(first) != operand.size(second))
      fail("einsum: the sizes of a repeated label must be equal, got {} and {}: operand is {}",
           operand.size(first), operand.size(second), operand.spec());
    operand = operand.diagonal(0, first, second);
    operand_labels.erase(second);
    operand_labels.erase(first);
    operand_labels.push_back(label);
  }
  Dims order;
  for (const int64_t label : all) {
    if (!has_label(operand_labels, label)) {
      operand = operand.unsqueeze(-1);
      operand_labels.push_back(label);
    }
    order.push_back(std::ranges::find(operand_labels, label) - operand_labels.begin());
  }
  return operand.permute(order);
}

std::vector<Tensor> align_operands(const Equation& equation, TensorList tensors) {
  std::vector<Tensor> operands;
  for (const Tensor& tensor : tensors)
    operands.push_back(align_labels(tensor, equation.inputs[operands.size()], equation.all));
  return operands;
}

// Replaces with their contraction the two operands for which that reduces the element count most.
void contract_cheapest_pair(std::vector<Tensor>& operands, int64_t result_rank) {
  Dims use_counts(operands[0].dim(), 0);
  for (const Tensor& operand : operands) {
    for (int64_t axis = 0; axis < operand.dim(); ++axis)
      use_counts[axis] += operand.size(axis) != 1 ? 1 : 0;
  }
  struct Candidate {
    std::size_t first;
    std::size_t second;
    Dims summed_axes = {};
    double growth = 1;
  };
  const auto evaluate_pair = [&](std::size_t first, std::size_t second) {
    const Tensor& a = operands[first];
    const Tensor& b = operands[second];
    Candidate pair = {first, second};
    for (int64_t axis = 0; axis < a.dim(); ++axis) {
      const int64_t use_count = (a.size(axis) != 1 ? 1 : 0) + (b.size(axis) != 1 ? 1 : 0);
      if (axis >= result_rank && use_count == use_counts[axis]) pair.summed_axes.push_back(axis);
      else pair.growth *= static_cast<double>(std::max(a.size(axis), b.size(axis)));
    }
    pair.growth -= static_cast<double>(a.numel() + b.numel());
    return pair;
  };
  Candidate best = evaluate_pair(0, 1);
  for (std::size_t second = 2; second < operands.size(); ++second) {
    for (std::size_t first = 0; first < second; ++first) {
      if (Candidate pair = evaluate_pair(first, second); pair.growth < best.growth)
        best = std::move(pair);
    }
  }
  operands[best.first] =
      contract_pair(operands[best.first], operands[best.second], best.summed_axes);
  operands.erase(operands.begin() + static_cast<std::ptrdiff_t>(best.second));
}

// Whether the contraction is one sum, product or matmul, and so has no intermediate result.
bool is_single_step(TensorList operands, int64_t result_rank) {
  if (operands.size() != 2) return operands.size() == 1;
  for (int64_t axis = result_rank; axis < operands[0].dim(); ++axis) {
    if (operands[0].size(axis) != operands[1].size(axis)) return false;
  }
  return true;
}

}  // namespace

Tensor einsum_impl(std::string_view equation, TensorList tensors) {
  const Equation parsed(std::string(equation), tensors);
  const auto contract = [&](TensorList inputs) {
    std::vector<Tensor> operands = align_operands(parsed, inputs);
    const Dims sizes = broadcast_sizes("einsum", operands);
    while (operands.size() > 1) contract_cheapest_pair(operands, parsed.result_rank);
    Tensor result = operands[0];
    Dims summed_axes;
    for (int64_t axis = parsed.result_rank; axis < result.dim(); ++axis) {
      if (result.size(axis) != 1) summed_axes.push_back(axis);
    }
    if (!summed_axes.empty()) result = result.sum(summed_axes, true, result.dtype());
    return result.view(IntArrayRef(sizes).slice(0, parsed.result_rank));
  };
  const Dtype dtype = tensors[0].dtype();
  return dtype == get_opmath_dtype(dtype) ||
                 is_single_step(align_operands(parsed, tensors), parsed.result_rank)
             ? contract(tensors)
             : compute_in_opmath(tensors, contract);
}

}  // namespace rote
