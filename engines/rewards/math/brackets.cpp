#include "engines/rewards/math/brackets.h"

#include <algorithm>

namespace troupe::math {

bool is_any(const Lexeme& lexeme, Marks marks) {
  return std::ranges::find(marks, lexeme.text) != marks.end();
}

bool has_any(Span lexemes, Marks marks) {
  return std::ranges::any_of(lexemes, [&](const Lexeme& lexeme) { return is_any(lexeme, marks); });
}

int depth_change(const Lexeme& lexeme) {
  if (lexeme.kind != Lexeme::Kind::mark) return 0;
  if (is_any(lexeme, {"(", "[", "{", "\\{", "\\matrix", "\\cases", "\\lfloor", "\\lceil"})) return 1;
  return is_any(lexeme, {")", "]", "}", "\\}", "\\endmatrix", "\\endcases", "\\rfloor", "\\rceil"}) ? -1 : 0;
}

std::vector<Span> split(Span lexemes, Marks marks) {
  std::vector<Span> pieces;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t i = 0; i < lexemes.size(); ++i) {
    depth += depth_change(lexemes[i]);
    if (depth != 0 || !is_any(lexemes[i], marks)) continue;
    pieces.push_back(lexemes.subspan(start, i - start));
    start = i + 1;
  }
  pieces.push_back(lexemes.subspan(start));
  return pieces;
}

const std::string& mark_after(Span piece) {
  return piece.data()[piece.size()].text;
}

bool is_bracketed(Span lexemes) {
  return !lexemes.empty() && first_bracket(lexemes).size() == lexemes.size();
}

Span first_bracket(Span lexemes) {
  int depth = 0;
  for (std::size_t i = 0; i < lexemes.size(); ++i) {
    depth += depth_change(lexemes[i]);
    if (depth <= 0) return lexemes.first(i == 0 ? 0 : i + 1);
  }
  return {};
}

Span last_bracket(Span lexemes) {
  if (lexemes.empty() || !is_any(lexemes.back(), {")", "]"})) return {};
  int depth = 0;
  for (std::size_t i = lexemes.size(); i-- > 0;) {
    depth += depth_change(lexemes[i]);
    if (depth == 0) return lexemes.subspan(i);
  }
  return {};
}

}  // namespace troupe::math
