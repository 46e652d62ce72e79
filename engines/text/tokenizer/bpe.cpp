#include "engines/text/tokenizer/bpe.h"

#include <nlohmann/json.hpp>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/tokenizer/byte_alphabet.h"
#include "engines/text/tokenizer/settings.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using nlohmann::json;

constexpr std::int32_t none = -1;
constexpr std::uint64_t largest_id = 1U << 21U;
constexpr std::string_view space_mark = "\u2581";  // SentencePiece's spelling of a space.

std::uint64_t pack(std::uint32_t high, std::uint32_t low) {
  return (std::uint64_t{high} << 32U) | low;
}

void refuse_unsupported(const json& model) {
  const std::string type = text_setting(model, "type");
  if (!type.empty() && type != "BPE") refuse_tokenizer("the model type '" + type + "'");
  if (const json& dropout = setting(model, "dropout"); !dropout.is_null() && dropout != 0)
    refuse_tokenizer("'dropout'");
  for (const std::string key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text_setting(model, key).empty()) refuse_tokenizer("'" + key + "'");
  }
}

/// Older files write a merge as "a b", newer ones as ["a", "b"].
std::pair<std::string, std::string> read_pair(const json& merge) {
  if (merge.is_array() && merge.size() == 2) return {merge[0].get<std::string>(), merge[1].get<std::string>()};
  if (merge.is_string()) {
    const auto& text = merge.get_ref<const std::string&>();
    if (const auto space = text.find(' '); space != std::string::npos) {
      return {text.substr(0, space), text.substr(space + 1)};
    }
  }
  throw InputError("the merge " + merge.dump() + " is not a pair of tokens");
}

}  // namespace

Bpe::Bpe(const json& model, bool byte_level)
    : byte_level_(byte_level),
      fuse_unknown_(flag_setting(model, "fuse_unk")),
      ignore_merges_(flag_setting(model, "ignore_merges")) {
  refuse_unsupported(model);
  read_vocabulary(setting(model, "vocab"));
  read_merges(setting(model, "merges"));
  const bool falls_back = flag_setting(model, "byte_fallback");
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    const std::string text(1, static_cast<char>(byte));
    byte_tokens_[byte] = find(byte_level ? spell_bytes(text) : text);
    if (falls_back) fallback_tokens_[byte] = find(fmt::format("<0x{:02X}>", byte));
  }
  const std::string unknown = text_setting(model, "unk_token");
  const auto has_all = [](const auto& table) {
    return std::ranges::find(table, std::optional<Token>()) == table.end();
  };
  if (!unknown.empty() && !(byte_level && has_all(byte_tokens_)) && !has_all(fallback_tokens_)) {
    unknown_ = require(unknown, "'unk_token'");
  }
}

void Bpe::read_vocabulary(const json& vocabulary) {
  if (!vocabulary.is_object()) refuse_tokenizer("a model whose 'vocab' does not map tokens to ids");
  vocabulary_.reserve(vocabulary.size());
  for (const auto& [spelling, id] : vocabulary.get_ref<const json::object_t&>()) {
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() > largest_id) {
      throw InputError("the id of '" + spelling + "' must be a whole number from 0 to " + std::to_string(largest_id));
    }
    vocabulary_.emplace(spelling, id.get<Token>());
  }
}

void Bpe::read_merges(const json& merges) {
  if (!merges.is_array()) refuse_tokenizer("a model without a list of 'merges'");
  merges_.reserve(2 * merges.size());
  std::uint32_t rank = 0;
  for (const json& merge : merges) {
    const auto [left, right] = read_pair(merge);
    const Token left_token = require(left, "a merge");
    const Token right_token = require(right, "a merge");
    if (right.starts_with(space_mark) && !left.ends_with(space_mark)) merges_across_spaces_ = true;
    merges_[pack(left_token, right_token)] = {rank++, require(left + right, "a merge")};
  }
}

std::optional<Token> Bpe::find(const std::string& spelling) const {
  const auto found = vocabulary_.find(spelling);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

Token Bpe::require(const std::string& spelling, const char* user) const {
  if (const auto token = find(spelling)) return *token;
  throw InputError(std::string(user) + " needs '" + spelling + "', which is not in the vocabulary");
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const {
  // SentencePiece does not pre-split text. If no merge joins two words, encoding word by word gives the same tokens.
  const bool divisible = !byte_level_ && !merges_across_spaces_ && !ignore_merges_ && !unknown_ &&
                         vocabulary_.contains(std::string(space_mark));
  std::size_t begin = 0;
  for (std::size_t at = divisible ? word.find(space_mark, 1) : word.size(); at < word.size();
       at = word.find(space_mark, at + 1)) {
    if (word.substr(0, at).ends_with(space_mark)) continue;
    encode_piece(word.substr(begin, at - begin), scratch, tokens);
    begin = at;
  }
  encode_piece(word.substr(begin), scratch, tokens);
}

void Bpe::encode_piece(std::string_view piece, Scratch& scratch, std::vector<Token>& tokens) const {
  if (cache_.recall(piece, tokens)) return;
  const std::size_t start = tokens.size();
  if (const auto whole = ignore_merges_ ? find(byte_level_ ? spell_bytes(piece) : std::string(piece)) : std::nullopt) {
    tokens.push_back(*whole);
  } else {
    split_into_symbols(piece, scratch);
    apply_merges(scratch);
    for (const auto& symbol : scratch.symbols_) {
      if (symbol.token != none) tokens.push_back(symbol.token);
    }
  }
  cache_.remember(piece, std::span(tokens).subspan(start));
}

bool Bpe::can_fall_back(std::string_view spelling) const {
  return std::ranges::all_of(spelling, [&](unsigned char byte) { return fallback_tokens_[byte].has_value(); });
}

void Bpe::split_into_symbols(std::string_view word, Scratch& scratch) const {
  auto& symbols = scratch.symbols_;
  symbols.clear();
  const auto add = [&](Token token) {
    const auto position = static_cast<std::int32_t>(symbols.size());
    symbols.push_back({token, position - 1, position + 1});
  };
  bool owes_unknown = false;
  while (!word.empty()) {
    const std::string_view unit = word.substr(0, byte_level_ ? 1 : first_character(word).size);
    word.remove_prefix(unit.size());
    const auto token = unit.size() == 1 ? byte_tokens_[static_cast<unsigned char>(unit[0])] : find(std::string(unit));
    if (token) {
      if (std::exchange(owes_unknown, false)) add(*unknown_);
      add(*token);
    } else if (const std::string spelling = byte_level_ ? spell_bytes(unit) : std::string(unit);
               can_fall_back(spelling)) {
      for (const char byte : spelling) add(*fallback_tokens_[static_cast<unsigned char>(byte)]);
    } else if (unknown_ && std::exchange(owes_unknown, true) && !fuse_unknown_) {
      add(*unknown_);  // Without an unknown token, tokenizers drops what the vocabulary lacks.
    }
  }
  if (owes_unknown) add(*unknown_);
  if (!symbols.empty()) symbols.back().next = none;
}

const Bpe::Merge* Bpe::merge_at(const Scratch& scratch, std::int32_t position) const {
  if (position == none) return nullptr;
  const auto& left = scratch.symbols_[position];
  if (left.token == none || left.next == none) return nullptr;
  const auto found = merges_.find(pack(left.token, scratch.symbols_[left.next].token));
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::apply_merges(Scratch& scratch) const {
  auto& symbols = scratch.symbols_;
  auto& candidates = scratch.candidates_;
  const auto consider = [&](std::int32_t position) {
    if (const Merge* merge = merge_at(scratch, position)) {
      candidates.push_back(pack(merge->rank, position));
      std::ranges::push_heap(candidates, std::greater());
    }
  };
  for (std::int32_t position = 0; std::cmp_less(position, symbols.size()); ++position) consider(position);

  while (!candidates.empty()) {
    std::ranges::pop_heap(candidates, std::greater());
    const std::uint64_t best = candidates.back();
    candidates.pop_back();
    const auto position = static_cast<std::int32_t>(best & 0xFFFF'FFFFU);
    const Merge* merge = merge_at(scratch, position);
    // An earlier merge may have changed this pair since it was queued.
    if (merge == nullptr || pack(merge->rank, position) != best) continue;

    auto& left = symbols[position];
    auto& right = symbols[left.next];
    left.token = merge->result;
    left.next = right.next;
    right.token = none;
    if (left.next != none) symbols[left.next].previous = position;
    consider(left.previous);
    consider(position);
  }
}

}  // namespace troupe
