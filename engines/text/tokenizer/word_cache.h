#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "messages/tokens.h"

namespace troupe {

/// Remembers the tokens of short words. Each thread has a table of fixed size, which all caches share.
class WordCache {
 public:
  WordCache();

  /// Appends the word's tokens if they are known.
  bool recall(std::string_view word, std::vector<Token>& tokens) const;
  void remember(std::string_view word, std::span<const Token> tokens) const;

 private:
  struct Slot {
    std::uint64_t owner = 0;
    std::uint8_t word_size = 0;
    std::uint8_t token_count = 0;
    std::array<char, 26> word{};
    std::array<Token, 7> tokens{};
  };

  static Slot& slot_of(std::string_view word);

  std::uint64_t identity_;
};

}  // namespace troupe
