#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engines/text/added_tokens.h"
#include "engines/text/bpe.h"
#include "engines/text/normalizer.h"
#include "engines/text/pre_tokenizer.h"

namespace troupe {

/// A byte-level BPE pipeline that gives the ids of Hugging Face's `tokenizers` library.
class Tokenizer {
 public:
  /// `description` is tokenizer.json; `added` replaces its added tokens. Each of those takes its id from the
  /// vocabulary, or else the next free one. A repeated token keeps its id and takes the later flags.
  Tokenizer(const nlohmann::json& description, const std::vector<AddedToken>& added);

  [[nodiscard]] std::vector<Token> encode(std::string_view text, bool add_special_tokens) const;

  /// Empty for a special token or an unknown id.
  [[nodiscard]] std::string_view token_bytes(Token token) const;

  [[nodiscard]] std::optional<Token> find(const std::string& content) const;

  [[nodiscard]] std::size_t vocabulary_size() const { return bytes_.size(); }

 private:
  void add_tokens(const std::vector<AddedToken>& added);
  void set_bytes(Token token, const std::string& spelling);
  void read_post_processor(const nlohmann::json& description);
  void read_template(const nlohmann::json& stage);

  Bpe bpe_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  std::unordered_map<std::string, Token> added_ids_;
  AddedTokenFinder added_in_raw_text_;
  AddedTokenFinder added_in_normalized_text_;
  std::vector<std::string> bytes_;
  std::vector<Token> prefix_;
  std::vector<Token> suffix_;
};

}  // namespace troupe
