#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "engines/text/tokenizer/added_tokens.h"
#include "engines/text/tokenizer/bpe.h"
#include "engines/text/tokenizer/decoder.h"
#include "engines/text/tokenizer/normalizer.h"
#include "engines/text/tokenizer/pre_tokenizer.h"
#include "engines/text/unicode/text_span.h"

namespace troupe {

/// A BPE pipeline that gives the ids of Hugging Face's `tokenizers` library.
class Tokenizer {
 public:
  /// `description` is tokenizer.json; `added` replaces its added tokens. Each of those takes its id from the
  /// vocabulary, or else the next free one. A repeated token keeps its id and takes the later flags.
  Tokenizer(const nlohmann::json& description, const std::vector<AddedToken>& added);

  [[nodiscard]] std::vector<Token> encode(std::string_view text, bool add_special_tokens) const;

  /// Encodes without special tokens. `mask` gets 1 for each token that overlaps one of `spans`, which are in order.
  /// Within `verbatim`, the text of a control token is encoded as ordinary text.
  [[nodiscard]] std::vector<Token> encode_spans(std::string_view text, const std::vector<TextSpan>& spans,
                                                const std::vector<TextSpan>& verbatim,
                                                std::vector<std::uint8_t>& mask) const;

  [[nodiscard]] bool is_control(Token token) const { return control_ids_.contains(token); }

  [[nodiscard]] bool strips_first_space() const { return decoder_.strips_first_space(); }

  /// How an added token is written; for another token, its bytes.
  [[nodiscard]] std::string_view added_content(Token token) const;

  /// Empty for a special token or an unknown id.
  [[nodiscard]] std::string_view token_bytes(Token token) const;

  [[nodiscard]] std::optional<Token> find(const std::string& content) const;

  [[nodiscard]] std::size_t vocabulary_size() const { return bytes_.size(); }

 private:
  void split_added(std::string_view text, const std::vector<TextSpan>& verbatim,
                   const AddedTokenFinder::Visit& visit) const;
  void encode_between(std::string_view raw, bool first, Bpe::Scratch& scratch, std::vector<Token>& tokens,
                      bool find_controls = true) const;
  [[nodiscard]] std::size_t width(Token token) const;
  void add_tokens(const std::vector<AddedToken>& added);
  void set_bytes(Token token, const std::string& spelling);
  void read_post_processor(const nlohmann::json& description);
  void read_template(const nlohmann::json& stage);

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  Decoder decoder_;
  Bpe bpe_;
  std::unordered_map<Token, std::string> added_contents_;
  std::unordered_map<std::string, Token> added_ids_;
  AddedTokenFinder added_in_raw_text_;
  AddedTokenFinder added_in_normalized_text_;
  AddedTokenFinder controls_;
  std::unordered_set<Token> control_ids_;
  std::vector<std::string> bytes_;
  std::vector<Token> prefix_;
  std::vector<Token> suffix_;
};

}  // namespace troupe
