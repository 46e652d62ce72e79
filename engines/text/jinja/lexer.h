#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::jinja {

struct Lexeme {
  enum class Kind : std::uint8_t { text, name, string, integer, decimal, symbol, end };

  Kind kind;
  std::string text;  ///< The tags' own delimiters are symbols: {{ }} {% %}
  int line;
};

/// Drops comments, and white space as Jinja does with `trim_blocks` and `lstrip_blocks`. The last lexeme is `end`.
std::vector<Lexeme> lex(std::string_view source);

/// Throws InputError.
[[noreturn]] void fail_at(int line, const std::string& message);

}  // namespace troupe::jinja
