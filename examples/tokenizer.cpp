#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <queue>
#include <utility>

namespace {

using Json = nlohmann::json;

class Regex {
 public:
  explicit Regex(const std::string& pattern) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                              PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr));
    if (!code_) throw std::runtime_error("PCRE2 error " + std::to_string(error));
  }

  /// Returns the first match in `text`. With PCRE2_NO_UTF_CHECK, `text` must be valid UTF-8.
  std::optional<std::string_view> search(std::string_view text,
                                         std::uint32_t options = PCRE2_NO_UTF_CHECK) const {
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), 0, options, match_.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status <= PCRE2_ERROR_UTF8_ERR1 && status >= PCRE2_ERROR_UTF8_ERR21)
      throw std::runtime_error("the text is not UTF-8 at byte " +
                               std::to_string(pcre2_get_startchar(match_.get())));
    if (status < 0) throw std::runtime_error("PCRE2 error " + std::to_string(status));
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match_.get());
    return text.substr(range[0], range[1] - range[0]);
  }

 private:
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

// A missing setting counts as `expected`.
void require_setting(const Json& json, const std::string& pointer, const Json& expected) {
  if (const Json::json_pointer key(pointer); json.contains(key) && json.at(key) != expected)
    throw std::runtime_error("tokenizer.json: " + pointer + " must be " + expected.dump() +
                             ", got " + json.at(key).dump());
}

// The vocabulary encodes each byte as one character: itself if it is printable in Latin-1, and
// otherwise the next unused code point from U+0100.
std::string decode_bytes(const std::string& encoded) {
  static const std::string invisible = [] {
    std::string all;
    for (int byte = 0; byte < 256; ++byte) {
      if (byte <= ' ' || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD)
        all += static_cast<char>(byte);
    }
    return all;
  }();
  std::string bytes;
  for (std::size_t i = 0; i < encoded.size(); ++i) {
    unsigned code = static_cast<unsigned char>(encoded[i]);
    if (code >= 0x80) code = (code & 0x1F) << 6 | (encoded.at(++i) & 0x3F);
    bytes += code < 256 ? static_cast<char>(code) : invisible.at(code - 256);
  }
  return bytes;
}

}  // namespace

Tokenizer::Tokenizer(const std::string& json) {
  const Json root = Json::parse(json);
  require_setting(root, "/normalizer", nullptr);
  require_setting(root, "/pre_tokenizer/type", "ByteLevel");
  require_setting(root, "/pre_tokenizer/add_prefix_space", false);
  require_setting(root, "/pre_tokenizer/use_regex", true);
  require_setting(root, "/model/type", "BPE");
  require_setting(root, "/model/ignore_merges", false);
  const Json& model = root.at("model");
  bytes_.resize(model.at("vocab").size());
  for (const auto& [encoded, token] : model.at("vocab").items())
    tokens_[bytes_.at(token) = decode_bytes(encoded)] = token;
  for (const Json& merge : model.at("merges")) {
    const std::string pair_text =
        merge.is_array() ? merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>()
                         : merge.get<std::string>();
    const std::size_t space = pair_text.find(' ');
    ranks_.emplace(std::pair(tokens_.at(decode_bytes(pair_text.substr(0, space))),
                             tokens_.at(decode_bytes(pair_text.substr(space + 1)))),
                   ranks_.size());
  }
  const Json added_tokens = root.value("added_tokens", Json::array());
  bytes_.resize(bytes_.size() + added_tokens.size());
  for (const Json& token : added_tokens) {
    require_setting(token, "/single_word", false);
    const std::string content = token.at("content");
    bytes_.at(token.at("id")) = content;
    if (!content.empty())
      added_tokens_[content] = {token.at("id"), token.value("lstrip", false),
                                token.value("rstrip", false)};
  }
}

// Repeatedly merges the leftmost adjacent pair of tokens with the lowest rank. A token is stored at
// the index of its first byte.
void Tokenizer::add_word(std::string_view word, std::vector<std::int64_t>& tokens) const {
  constexpr std::int64_t kMerged = -1;
  std::vector<std::int64_t> parts;
  for (const char byte : word) parts.push_back(tokens_.at({byte}));
  const auto get_next = [&](std::size_t i) { return i + bytes_[parts[i]].size(); };
  const auto find_rank = [&](std::size_t i) {
    if (parts[i] == kMerged || get_next(i) == parts.size()) return ranks_.end();
    return ranks_.find({parts[i], parts[get_next(i)]});
  };
  using Candidate = std::pair<std::size_t, std::size_t>;  // A rank and an index.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto add_candidate = [&](std::size_t i) {
    if (const auto found = find_rank(i); found != ranks_.end())
      candidates.emplace(found->second, i);
  };
  for (std::size_t i = 0; i < parts.size(); ++i) add_candidate(i);
  while (!candidates.empty()) {
    const auto [rank, i] = candidates.top();
    candidates.pop();
    if (const auto found = find_rank(i); found == ranks_.end() || found->second != rank) continue;
    const std::int64_t right = std::exchange(parts[get_next(i)], kMerged);
    parts[i] = tokens_.at(bytes_[parts[i]] + bytes_[right]);
    add_candidate(i);
    if (i == 0) continue;
    std::size_t previous = i - 1;
    while (parts[previous] == kMerged) --previous;
    add_candidate(previous);
  }
  std::ranges::remove_copy(parts, std::back_inserter(tokens), kMerged);
}

// The added tokens split the text first, so that no word extends across one.
std::vector<std::int64_t> Tokenizer::encode(const std::string& text) const {
  const Regex words(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)");
  const Regex leading_space(R"(\A\s*)");
  const Regex trailing_space(R"((?<!\s)\s*+\z)");
  leading_space.search(text, /*options=*/0);  // Validates the entire text as UTF-8.
  std::vector<std::int64_t> tokens;
  const auto add_words = [&](std::string_view segment) {
    while (const auto word = words.search(segment)) {
      add_word(*word, tokens);
      segment.remove_prefix(word->size());
    }
  };
  std::string_view rest = std::string_view(text).substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  for (std::size_t i = 0; i < rest.size();) {
    const auto found = std::ranges::find_if(
        added_tokens_, [&](const auto& entry) { return rest.substr(i).starts_with(entry.first); });
    if (found == added_tokens_.end()) {
      ++i;
      continue;
    }
    const auto& [content, token] = *found;
    std::string_view segment = rest.substr(0, i);
    if (token.strips_left)
      segment.remove_suffix(trailing_space.search(segment).value_or("").size());
    add_words(segment);
    tokens.push_back(token.id);
    rest.remove_prefix(std::exchange(i, 0) + content.size());
    if (token.strips_right) rest.remove_prefix(leading_space.search(rest).value_or("").size());
  }
  add_words(rest);
  return tokens;
}
