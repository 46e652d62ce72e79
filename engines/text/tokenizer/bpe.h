#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engines/text/tokenizer/word_cache.h"
#include "messages/tokens.h"

namespace troupe {

/// The vocabulary and merges of a BPE: the "model" of tokenizer.json.
class Bpe {
 public:
  /// Working memory, which a caller keeps from word to word.
  class Scratch {
    friend Bpe;
    struct Symbol {
      Token token;
      std::int32_t previous;
      std::int32_t next;
    };
    std::vector<Symbol> symbols_;
    std::vector<std::uint64_t> candidates_;  ///< A heap of (rank, position).
  };

  /// Merging starts from bytes if `byte_level`, and from characters otherwise.
  Bpe(const nlohmann::json& model, bool byte_level);

  /// Appends the tokens of one word, given as raw bytes, in O(n log n).
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens) const;

  /// Ids by their spelling in tokenizer.json.
  [[nodiscard]] const std::unordered_map<std::string, Token>& vocabulary() const { return vocabulary_; }

  [[nodiscard]] std::optional<Token> find(const std::string& spelling) const;

 private:
  struct Merge {
    std::uint32_t rank;
    Token result;
  };

  void read_vocabulary(const nlohmann::json& vocabulary);
  void read_merges(const nlohmann::json& merges);
  [[nodiscard]] Token require(const std::string& spelling, const char* user) const;
  [[nodiscard]] const Merge* merge_at(const Scratch& scratch, std::int32_t position) const;
  void encode_piece(std::string_view piece, Scratch& scratch, std::vector<Token>& tokens) const;
  [[nodiscard]] bool can_fall_back(std::string_view spelling) const;
  void split_into_symbols(std::string_view word, Scratch& scratch) const;
  void apply_merges(Scratch& scratch) const;

  std::unordered_map<std::string, Token> vocabulary_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::array<std::optional<Token>, 256> byte_tokens_;
  std::array<std::optional<Token>, 256> fallback_tokens_;  ///< `<0x00>` and so on, for a character with no token.
  std::optional<Token> unknown_;
  WordCache cache_;
  bool byte_level_;
  bool merges_across_spaces_ = false;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace troupe
