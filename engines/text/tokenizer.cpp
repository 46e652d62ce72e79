#include "engines/text/tokenizer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/byte_alphabet.h"
#include "engines/text/settings.h"
#include "engines/text/utf8.h"

namespace troupe {

using nlohmann::json;

Tokenizer::Tokenizer(const json& description, const std::vector<AddedToken>& added)
    : bpe_(description.at("model")),
      normalizer_(setting(description, "normalizer")),
      pre_tokenizer_(setting(description, "pre_tokenizer")) {
  for (const json* stage : stages_of(setting(description, "decoder"), "decoders")) {
    const std::string type = text_setting(*stage, "type");
    if (type != "ByteLevel") refuse_tokenizer("the decoder '" + type + "'");
  }
  for (const auto& [spelling, token] : bpe_.vocabulary()) set_bytes(token, spelling);
  add_tokens(added);
  read_post_processor(setting(description, "post_processor"));
}

void Tokenizer::set_bytes(Token token, const std::string& spelling) {
  if (std::cmp_greater_equal(token, bytes_.size())) bytes_.resize(static_cast<std::size_t>(token) + 1);
  bytes_[token] = bytes_from_spelling(spelling).value_or(spelling);
}

void Tokenizer::add_tokens(const std::vector<AddedToken>& added) {
  std::map<Token, AddedToken> by_id;
  auto next_id = static_cast<Token>(bpe_.vocabulary().size());
  for (AddedToken token : added) {
    if (token.content.empty()) continue;
    const Token id = find(token.content).value_or(next_id);
    next_id = std::max(next_id, id + 1);
    added_ids_[token.content] = id;
    token.special = token.special || by_id[id].special;
    by_id[id] = std::move(token);
  }
  for (auto& [id, token] : by_id) {
    if (token.normalized) token.content = normalizer_.apply(token.content);
    (token.normalized ? added_in_normalized_text_ : added_in_raw_text_).add(token, id);
    set_bytes(id, token.special ? std::string() : token.content);
  }
}

void Tokenizer::read_post_processor(const json& description) {
  bool has_template = false;
  for (const json* stage : stages_of(description, "processors")) {
    const std::string type = text_setting(*stage, "type");
    if (type == "ByteLevel") continue;  // It only adjusts offsets.
    if (type != "TemplateProcessing") refuse_tokenizer("the post-processor '" + type + "'");
    if (std::exchange(has_template, true)) refuse_tokenizer("a second TemplateProcessing");
    read_template(*stage);
  }
}

void Tokenizer::read_template(const json& stage) {
  int sequences = 0;
  for (const json& piece : stage.at("single")) {
    if (piece.contains("Sequence")) {
      ++sequences;
      continue;
    }
    const std::string name = text_setting(piece.at("SpecialToken"), "id");
    for (const json& id : stage.at("special_tokens").at(name).at("ids")) {
      if (!id.is_number_unsigned() || id.get<std::size_t>() >= vocabulary_size()) {
        throw InputError("the post-processor gives '" + name + "' an id that is not in the vocabulary");
      }
      (sequences == 0 ? prefix_ : suffix_).push_back(id.get<Token>());
    }
  }
  if (sequences != 1) refuse_tokenizer("a TemplateProcessing that does not hold the text exactly once");
}

std::vector<Token> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (!is_valid_utf8(text)) throw InputError("the text to tokenize is not valid UTF-8; save it in that encoding");
  std::vector<Token> tokens;
  if (add_special_tokens) tokens = prefix_;
  Bpe::Scratch scratch;
  added_in_raw_text_.encode(text, tokens, [&](std::string_view raw) {
    added_in_normalized_text_.encode(normalizer_.apply(raw), tokens, [&](std::string_view plain) {
      pre_tokenizer_.split(plain, [&](std::string_view word) { bpe_.encode(word, scratch, tokens); });
    });
  });
  if (add_special_tokens) tokens.insert(tokens.end(), suffix_.begin(), suffix_.end());
  return tokens;
}

std::string_view Tokenizer::token_bytes(Token token) const {
  return token >= 0 && std::cmp_less(token, bytes_.size()) ? std::string_view(bytes_[token]) : std::string_view();
}

std::optional<Token> Tokenizer::find(const std::string& content) const {
  const auto found = added_ids_.find(content);
  return found == added_ids_.end() ? bpe_.find(content) : found->second;
}

}  // namespace troupe
