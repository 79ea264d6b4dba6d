#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

/// GPT-2's byte-pair encoding, from the text of a tokenizer.json. Throws for other algorithms.
class Tokenizer {
 public:
  explicit Tokenizer(const std::string& json);

  std::vector<std::int64_t> encode(const std::string& text) const;
  const std::string& decode(std::int64_t token) const { return bytes_.at(token); }

 private:
  struct AddedToken {
    std::int64_t id;
    bool strips_left;
    bool strips_right;
  };

  void add_word(std::string_view word, std::vector<std::int64_t>& tokens) const;

  std::vector<std::string> bytes_;
  std::unordered_map<std::string, std::int64_t> tokens_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::size_t> ranks_;
  /// Ordered so that a token precedes its prefixes.
  std::map<std::string, AddedToken, std::greater<>> added_tokens_;
};
