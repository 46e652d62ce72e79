#include "engines/text/tokenizer/tokenizer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/tokenizer/settings.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

void require_utf8(std::string_view text) {
  if (!is_valid_utf8(text)) throw InputError("the text to tokenize is not valid UTF-8; save it in that encoding");
}

}  // namespace

using nlohmann::json;

Tokenizer::Tokenizer(const json& description, const std::vector<AddedToken>& added)
    : normalizer_(setting(description, "normalizer")),
      pre_tokenizer_(setting(description, "pre_tokenizer")),
      decoder_(setting(description, "decoder"), pre_tokenizer_.byte_level()),
      bpe_(description.at("model"), pre_tokenizer_.byte_level()) {
  for (const auto& [spelling, token] : bpe_.vocabulary()) set_bytes(token, spelling);
  add_tokens(added);
  read_post_processor(setting(description, "post_processor"));
}

void Tokenizer::set_bytes(Token token, const std::string& spelling) {
  if (std::cmp_greater_equal(token, bytes_.size())) bytes_.resize(static_cast<std::size_t>(token) + 1);
  bytes_[token] = decoder_.bytes_of(spelling);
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
    added_contents_[id] = token.content;
    token.control = token.control || token.special;
    if (token.control) {
      controls_.add(token, id);
      control_ids_.insert(id);
    }
    if (token.normalized) token.content = normalizer_.apply(token.content);
    (token.normalized ? added_in_normalized_text_ : added_in_raw_text_).add(token, id);
    set_bytes(id, token.special ? std::string() : token.content);
  }
}

void Tokenizer::read_post_processor(const json& description) {
  bool has_template = false;
  for (const json* stage : stages_of(description, "processors")) {
    const std::string type = text_setting(*stage, "type");
    if (type == "ByteLevel") continue;  // ByteLevel only adjusts offsets.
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
  require_utf8(text);
  std::vector<Token> tokens;
  if (add_special_tokens) tokens = prefix_;
  Bpe::Scratch scratch;
  added_in_raw_text_.split(text, [&](std::string_view part, std::optional<Token> added) {
    added ? tokens.push_back(*added) : encode_between(part, part.data() == text.data(), scratch, tokens);
  });
  if (add_special_tokens) tokens.insert(tokens.end(), suffix_.begin(), suffix_.end());
  return tokens;
}

void Tokenizer::encode_between(std::string_view raw, bool first, Bpe::Scratch& scratch, std::vector<Token>& tokens,
                               bool find_controls) const {
  const std::string normalized = normalizer_.apply(raw);
  const PreTokenizer::Visit encode_word = [&](std::string_view word) {
    const std::size_t begin = tokens.size();
    bpe_.encode(word, scratch, tokens);
    const auto is_forged = [&](Token token) { return is_control(token); };
    if (find_controls || std::ranges::none_of(std::span(tokens).subspan(begin), is_forged)) return;
    // BPE's own merges produced a control token, so the word is encoded one character at a time instead.
    tokens.resize(begin);
    for (; !word.empty(); word.remove_prefix(first_character(word).size)) {
      bpe_.encode(word.substr(0, first_character(word).size), scratch, tokens);
    }
  };
  const auto encode_part = [&](std::string_view part, std::optional<Token> added) {
    added ? tokens.push_back(*added)
          : pre_tokenizer_.split(part, first && part.data() == normalized.data(), encode_word);
  };
  added_in_normalized_text_.split(normalized, encode_part, find_controls);
}

void Tokenizer::split_added(std::string_view text, const std::vector<TextSpan>& verbatim,
                            const AddedTokenFinder::Visit& visit) const {
  if (verbatim.empty()) {
    added_in_raw_text_.split(text, visit);
    return;
  }
  std::string hidden(text);
  for (const auto& [begin, end] : verbatim) hidden.replace(begin, end - begin, end - begin, '\x01');
  controls_.split(hidden, [&](std::string_view part, std::optional<Token> control) {
    const std::string_view real = text.substr(static_cast<std::size_t>(part.data() - hidden.data()), part.size());
    control ? visit(real, control) : added_in_raw_text_.split(real, visit, /*find_controls=*/false);
  });
}

std::vector<Token> Tokenizer::encode_spans(std::string_view text, const std::vector<TextSpan>& spans,
                                           const std::vector<TextSpan>& verbatim,
                                           std::vector<std::uint8_t>& mask) const {
  require_utf8(text);
  std::vector<Token> tokens;
  mask.clear();
  Bpe::Scratch scratch;
  auto next = spans.begin();
  split_added(text, verbatim, [&](std::string_view part, std::optional<Token> added) {
    const auto begin = static_cast<std::size_t>(part.data() - text.data());
    const std::size_t first_token = tokens.size();
    added ? tokens.push_back(*added) : encode_between(part, begin == 0, scratch, tokens, verbatim.empty());
    mask.resize(tokens.size());
    // Normalizing moves bytes, so a place within the part is measured by the tokens of what precedes it.
    const auto place_of = [&](std::size_t offset) -> std::size_t {
      if (offset <= begin) return 0;
      if (added || offset >= begin + part.size()) return std::string_view::npos;
      std::vector<Token> before;
      encode_between(repair_utf8(part.substr(0, offset - begin)), begin == 0, scratch, before, verbatim.empty());
      std::size_t place = 0;
      for (const Token token : before) place += width(token);
      return place;
    };
    while (next != spans.end() && next->end <= begin) ++next;
    for (auto span = next; span != spans.end() && span->begin < begin + part.size(); ++span) {
      const TextSpan places{added ? 0 : place_of(span->begin), place_of(span->end)};
      for (std::size_t index = first_token, place = 0; index < tokens.size() && place < places.end; ++index) {
        place += width(tokens[index]);
        if (place > places.begin) mask[index] = 1;
      }
    }
  });
  return tokens;
}

std::size_t Tokenizer::width(Token token) const {
  return std::max<std::size_t>(token_bytes(token).size(), 1);
}

std::string_view Tokenizer::added_content(Token token) const {
  const auto found = added_contents_.find(token);
  return found == added_contents_.end() ? token_bytes(token) : std::string_view(found->second);
}

std::string_view Tokenizer::token_bytes(Token token) const {
  return token >= 0 && std::cmp_less(token, bytes_.size()) ? std::string_view(bytes_[token]) : std::string_view();
}

std::optional<Token> Tokenizer::find(const std::string& content) const {
  const auto found = added_ids_.find(content);
  return found == added_ids_.end() ? bpe_.find(content) : found->second;
}

}  // namespace troupe
