// LIBSVM: a line for each sample, with its label and then INDEX:VALUE for each feature that it has.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "rote/data.h"
#include "train/io/gzip.h"

namespace rote::data {
namespace {

constexpr std::size_t kMaxLineBytes = std::size_t{256} << 20;
constexpr int64_t kMaxFeatures = int64_t{1} << 36;

template <class T>
bool parse(std::string_view text, T& value) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end();
}

class RowParser {
 public:
  RowParser(std::string path, const LibsvmOptions& options)
      : path_(std::move(path)), options_(options), features_(options.num_features) {}

  void add_line(std::string_view line) {
    if (++line_ == 1 && line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
    line = line.substr(0, line.find('#'));
    const auto next_token = [&] {
      const auto is_blank = [](char c) { return c == ' ' || c == '\t'; };
      const char* start = std::ranges::find_if_not(line, is_blank);
      line = {std::find_if(start, line.end(), is_blank), line.end()};
      return std::string_view(start, line.begin());
    };
    std::string_view token = next_token();
    if (token.empty()) return;
    add_label(token);
    while (!(token = next_token()).empty()) {
      if (!token.starts_with("qid:")) add_feature(token);
    }
    row_offsets_.push_back(std::ssize(columns_));
  }

  [[noreturn]] void reject(std::string_view token, std::string_view error,
                           int line_offset = 0) const {
    fail("line {} of '{}': '{}' {}", line_ + line_offset, path_, token.substr(0, 40), error);
  }

  Samples finish() const {
    return {sparse_csr_tensor(tensor(row_offsets_), tensor(columns_), tensor(values_),
                              {std::ssize(labels_), features_}),
            tensor(labels_, needs_float64_labels_ ? kFloat64 : kFloat32)};
  }

 private:
  // Returns a number within the range of float32.
  double parse_number(std::string_view text, std::string_view token, std::string_view error) const {
    double value = 0;
    if (!parse(text, value) || (std::isfinite(value) && std::isinf(static_cast<float>(value))))
      reject(token, error);
    return value;
  }

  // An integer label may identify a class, so it must not be rounded.
  void add_label(std::string_view token) {
    constexpr int64_t kMaxExactInteger = int64_t{1} << 53;
    if (int64_t integer = 0;
        parse(token, integer) && (integer > kMaxExactInteger || integer < -kMaxExactInteger))
      reject(token, "is an integer label beyond 2^53, the exact range of float64");
    const double label = parse_number(token, token, "is not a label");
    needs_float64_labels_ |= label == std::trunc(label) && std::abs(label) <= kMaxExactInteger &&
                             label != static_cast<float>(label);
    labels_.push_back(label);
  }

  void add_feature(std::string_view token) {
    const std::size_t colon = token.find(':');
    int64_t index = 0;
    if (colon == std::string_view::npos || !parse(token.substr(0, colon), index) || index < 0)
      reject(token, "is not INDEX:VALUE");
    if (!options_.zero_based && index-- == 0)
      reject(token, "has index 0; for a file that counts from 0, set zero_based");
    const int64_t bound = options_.num_features > 0 ? options_.num_features : kMaxFeatures;
    if (index >= bound)
      reject(token, formatted("has an index out of range for {} features", bound));
    features_ = std::max(features_, index + 1);
    columns_.push_back(index);
    values_.push_back(static_cast<float>(
        parse_number(token.substr(colon + 1), token, "has a value that is not a valid float32")));
  }

  std::string path_;
  LibsvmOptions options_;
  int64_t features_;
  int64_t line_ = 0;
  std::vector<int64_t> row_offsets_ = {0};
  std::vector<int64_t> columns_;
  std::vector<float> values_;
  std::vector<double> labels_;
  bool needs_float64_labels_ = false;
};

}  // namespace

Samples read_libsvm(const std::string& path, const LibsvmOptions& options) {
  constexpr std::size_t kChunkBytes = 1 << 20;
  io::GzipReader file(path);
  RowParser rows(path, options);
  std::string text;
  char last_terminator = '\n';
  for (bool has_more = true; has_more;) {
    const std::size_t carried_bytes = text.size();
    if (carried_bytes > kMaxLineBytes) rows.reject(text, "starts a line of more than 256 MiB", 1);
    text.resize(carried_bytes + kChunkBytes);
    text.resize(carried_bytes + file.read(&text[carried_bytes], kChunkBytes));
    has_more = text.size() == carried_bytes + kChunkBytes;
    if (!has_more) text += '\n';
    std::size_t start = 0;
    // A line ends in LF, CR or CR LF.
    for (std::size_t end = carried_bytes; end < text.size(); ++end) {
      if (text[end] != '\n' && text[end] != '\r') continue;
      if (end > start || last_terminator != '\r' || text[end] != '\n')
        rows.add_line(std::string_view(text).substr(start, end - start));
      last_terminator = text[end];
      start = end + 1;
    }
    text.erase(0, start);
  }
  return rows.finish();
}

}  // namespace rote::data
