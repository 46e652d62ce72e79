#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engines/rewards/math/lexer.h"

/// Finds the parts of an answer, heeding its brackets.
namespace troupe::math {

using Span = std::span<const Lexeme>;
using Marks = std::initializer_list<std::string_view>;

bool is_any(const Lexeme& lexeme, Marks marks);
bool has_any(Span lexemes, Marks marks);

/// 1 for a bracket that opens, and -1 for one that closes.
int depth_change(const Lexeme& lexeme);

/// Splits at the marks that are outside all brackets.
std::vector<Span> split(Span lexemes, Marks marks);

/// The mark at which `split` ended a piece that is not its last.
const std::string& mark_after(Span piece);

bool is_bracketed(Span lexemes);

/// The bracket that `lexemes` start with, to its end. Empty if there is none.
Span first_bracket(Span lexemes);

/// The round or square bracket that `lexemes` end with, from its start. Empty if there is none.
Span last_bracket(Span lexemes);

/// Without its first and last lexeme.
inline Span inside_of(Span bracket) {
  return bracket.subspan(1, bracket.size() - 2);
}

}  // namespace troupe::math
