#include <algorithm>
#include <cmath>
#include <ostream>

#include "base/fail.h"
#include "rote/tensor.h"

namespace rote {
namespace {

constexpr std::int64_t kSummaryThreshold = 1000;
constexpr std::int64_t kEdgeItems = 3;
constexpr std::size_t kLineWidth = 80;
constexpr std::string_view kPrefix = "tensor(";

class Printer {
 public:
  Printer(const Tensor& tensor, std::size_t margin)
      : tensor_(tensor),
        margin_(margin),
        summarize_(tensor.numel() > kSummaryThreshold),
        abridged_axes_(summarize_ ? tensor.dim() : 0) {
    for (std::int64_t cells = 1; abridged_axes_ > 0 && cells <= kSummaryThreshold;)
      cells *= std::ssize(get_printed_indices(--abridged_axes_));
    collect(0, 0);
    format_cells();
  }

  std::string text() {
    if (tensor_.numel() == 0) text_ += "[]";
    else write(0);
    return text_;
  }

 private:
  // The indices to print along `axis`; -1 marks the ellipsis.
  Dims get_printed_indices(std::int64_t axis) const {
    const std::int64_t size = tensor_.size(axis);
    if (axis < abridged_axes_ && size > 1) return {0, -1};
    Dims indices;
    for (std::int64_t i = 0; i < size; ++i) {
      if (summarize_ && size > 2 * kEdgeItems && i == kEdgeItems) {
        indices.push_back(-1);
        i = size - kEdgeItems;
      }
      indices.push_back(i);
    }
    return indices;
  }

  void collect(std::int64_t axis, std::int64_t offset) {
    if (tensor_.numel() == 0) return;
    if (axis == tensor_.dim()) {
      values_.push_back(visit_dtype(tensor_.dtype(), [&]<class T>(T) {
        return Scalar(tensor_.transient_data_ptr<T>()[offset]);
      }));
      return;
    }
    for (const std::int64_t i : get_printed_indices(axis)) {
      if (i >= 0) collect(axis + 1, offset + i * tensor_.stride(axis));
    }
  }

  // All cells share one notation and one width, so that columns line up.
  void format_cells() {
    double min_magnitude = HUGE_VAL;
    double max_magnitude = 0;
    bool all_integers = true;
    for (const Scalar& value : values_) {
      const double magnitude = std::abs(value.toDouble());
      if (!std::isfinite(magnitude) || magnitude == 0) continue;
      min_magnitude = std::min(min_magnitude, magnitude);
      max_magnitude = std::max(max_magnitude, magnitude);
      all_integers = all_integers && magnitude == std::floor(magnitude);
    }
    const bool scientific =
        max_magnitude > 1e8 ||
        (!all_integers && (min_magnitude < 1e-4 || max_magnitude > 1e5 * min_magnitude));
    for (const Scalar& value : values_) {
      const double x = value.toDouble();
      if (!value.isFloatingPoint()) cells_.push_back(to_string(value));
      else if (std::isnan(x)) cells_.emplace_back("nan");
      else if (scientific) cells_.push_back(formatted("{:.4e}", x));
      else if (all_integers && std::isfinite(x)) cells_.push_back(formatted("{:.0f}.", x));
      else cells_.push_back(formatted("{:.4f}", x));
      width_ = std::max(width_, cells_.back().size());
    }
  }

  void write(std::int64_t axis) {
    if (axis == tensor_.dim()) {
      text_ += formatted("{:>{}}", cells_[next_cell_++], width_);
      return;
    }
    const std::size_t indent = margin_ + axis + 1;
    const std::size_t breaks = tensor_.dim() - axis - 1;
    const std::size_t per_line =
        breaks > 0
            ? 1
            : std::max<std::size_t>(1, (kLineWidth - std::min(indent, kLineWidth)) / (width_ + 2));
    const Dims indices = get_printed_indices(axis);
    text_ += '[';
    for (std::size_t n = 0; n < indices.size(); ++n) {
      if (n % per_line != 0) text_ += ", ";
      else if (n > 0)
        text_ +=
            "," + std::string(std::max<std::size_t>(breaks, 1), '\n') + std::string(indent, ' ');
      if (indices[n] < 0) text_ += "...";
      else write(axis + 1);
    }
    text_ += ']';
  }

  const Tensor& tensor_;
  std::size_t margin_;
  bool summarize_;
  // The number of leading axes that print only index 0, which bounds the output at a high rank.
  std::int64_t abridged_axes_;
  std::vector<Scalar> values_;
  std::vector<std::string> cells_;
  std::size_t width_ = 0;
  std::size_t next_cell_ = 0;
  std::string text_;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const Tensor on_host = tensor.detach().cpu();
  const auto format_component = [](std::string_view name, const Tensor& values) {
    const std::string prefix = formatted("{:{}}{}=", "", kPrefix.size(), name);
    return prefix + Printer(values, prefix.size()).text();
  };
  std::string body = on_host.is_sparse() ? "" : Printer(on_host, kPrefix.size()).text();
  if (on_host.is_sparse()) {
    body = on_host.storage_type() == StorageType::Csr
               ? format_component("crow_indices", on_host.crow_indices()) + ",\n" +
                     format_component("col_indices", on_host.col_indices())
               : format_component("row_indices", on_host.row_indices());
    body = body.substr(kPrefix.size()) + ",\n" + format_component("values", on_host.values());
  }
  return formatted("{}{}, {}{})", kPrefix, body, tensor.spec(),
                   tensor.requires_grad() ? ", requires_grad" : "");
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace rote
