#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::math {

struct Lexeme {
  enum class Kind : std::uint8_t { number, letters, mark };

  Kind kind = Kind::mark;
  std::string text;      ///< A number has lost its separators; a mark is one character or a command, in one spelling.
  bool spaced = false;   ///< After a space.
  bool in_text = false;  ///< Inside `\text{}` or the like.
  bool in_math = false;  ///< Between `$` and `$`, or the like.
};

using Lexemes = std::vector<Lexeme>;

/// Splits plain, LaTeX or Unicode notation, and drops what only affects its look: fonts, sizes, currency signs, math
/// delimiters, Markdown emphasis, a leading `Answer:` and a full stop. Unless `commas_group`, `12,500` is two numbers.
Lexemes lex(std::string_view text, bool commas_group);

/// Equal for two texts that differ only in look, in spaces, and in braces around one symbol.
std::string spelling(std::span<const Lexeme> lexemes);

/// Whether letters are a word, and not a product such as `mgh` or `abcd`.
bool is_word(const Lexeme& lexeme);

bool is_function(std::string_view command);

}  // namespace troupe::math
