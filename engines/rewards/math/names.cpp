#include "engines/rewards/math/names.h"

#include <algorithm>

#include "engines/rewards/math/expression.h"
#include "engines/support/lower_case.h"

namespace troupe::math {
namespace {

bool is_capitals(const Lexeme& lexeme) {
  return lexeme.kind == Lexeme::Kind::letters &&
         std::ranges::all_of(lexeme.text, [](char letter) { return letter >= 'A' && letter <= 'Z'; });
}

/// `PQR`, also written `P Q R`.
bool is_points(Span lexemes) {
  return !lexemes.empty() && std::ranges::all_of(lexemes, is_capitals);
}

bool is_term(const Lexeme& lexeme) {
  return lexeme.kind == Lexeme::Kind::letters &&
         (lexeme.in_text || lexeme.text != lower_case(lexeme.text) || is_word(lexeme));
}

Span unbraced(Span lexemes) {
  return is_bracketed(lexemes) && lexemes.front().text == "{" ? inside_of(lexemes) : lexemes;
}

/// What follows the argument that `lexemes` start with.
Span after_argument(Span lexemes) {
  return lexemes.subspan(std::min(std::max<std::size_t>(first_bracket(lexemes).size(), 1), lexemes.size()));
}

bool is_accented(Span lexemes) {
  return lexemes.size() > 1 && is_accent(lexemes.front().text) && after_argument(lexemes.subspan(1)).empty() &&
         (is_symbol(unbraced(lexemes.subspan(1))) || is_points(unbraced(lexemes.subspan(1))));
}

/// An angle, a length, an area, or a vector's size.
bool is_measure(Span lexemes) {
  if (lexemes.size() > 2 && lexemes[0].text == "m" && lexemes[1].text == "\\angle") lexemes = lexemes.subspan(1);
  const Span rest = lexemes.subspan(1);
  if (is_any(lexemes.front(), {"\\angle", "\\triangle", "\\Delta"})) {
    return is_points(rest) || is_symbol(rest) || (rest.size() == 1 && rest[0].kind == Lexeme::Kind::number);
  }
  const std::string ends = lexemes.front().text + lexemes.back().text;
  if (lexemes.size() < 3 || (ends != "||" && ends != "[]" && ends != "\\|\\|")) return is_points(lexemes);
  const Span inside = inside_of(lexemes);
  return is_accented(inside) || (is_points(inside) && plain_name(inside).size() > 1);
}

/// A derivative, or a ratio of lengths.
bool is_named_ratio(Span lexemes) {
  if (lexemes.front().text != "\\frac") return false;
  const Span above = first_bracket(lexemes.subspan(1));
  const Span below = lexemes.subspan(1 + above.size());
  if (above.empty() || !is_bracketed(below)) return false;
  const auto is_differential = [](Span part) {
    const std::string name = plain_name(part);
    return name.size() == 2 && name.front() == 'd';
  };
  return (is_points(inside_of(above)) && is_points(inside_of(below))) ||
         (is_differential(above) && is_differential(below));
}

/// A symbol with any subscript, primes or star, and then any arguments.
bool is_decorated(Span lexemes) {
  if (!is_variable(lexemes.front()) && !is_term(lexemes.front())) return false;
  Span rest = lexemes.subspan(1);
  while (!rest.empty() && is_any(rest.front(), {"_", "'", "^"})) {
    const Span next = rest.front().text == "'" ? rest.subspan(1) : after_argument(rest.subspan(1));
    const std::string script = plain_name(rest.first(rest.size() - next.size()));
    if (script.starts_with('^') && script != "^*" && (script != "^-1" || next.empty())) return false;
    rest = next;
  }
  if (rest.empty()) return true;
  // `x(x+1)` is a product.
  return is_bracketed(rest) && is_any(rest.front(), {"(", "["}) &&
         (is_any(lexemes.front(), {"f", "g", "P", "E", "D", "Var"}) ||
          split(inside_of(rest).subspan(rest.size() > 2 ? 1 : 0), {"+", "-"}).size() == 1);
}

/// The `y` of `y`, `y''(x)`, `\dot y` or `\frac{dy}{dx}`. Empty for any other name.
std::string unknown_of(Span name) {
  if (is_variable(name.front()) && (name.size() == 1 || name[1].text == "'")) return name.front().text;
  if (is_any(name.front(), {"\\dot", "\\ddot"}) && unbraced(name.subspan(1)).size() == 1)
    return unbraced(name.subspan(1)).front().text;
  const std::string above = name.front().text == "\\frac" ? plain_name(first_bracket(name.subspan(1))) : "";
  return above.starts_with('d') ? above.substr(1) : "";
}

}  // namespace

bool is_symbol(Span lexemes) {
  if (lexemes.empty()) return false;
  if (lexemes.front().text == "(") {
    if (!is_bracketed(lexemes)) return false;
    const std::vector<Span> parts = split(inside_of(lexemes), {","});
    return parts.size() > 1 &&
           std::ranges::all_of(parts, [](Span part) { return !has_any(part, {"("}) && is_symbol(part); });
  }
  if (!is_variable(lexemes.front()) && !is_term(lexemes.front())) return false;
  return lexemes.size() == 1 ||
         (lexemes.size() > 2 && lexemes[1].text == "_" && after_argument(lexemes.subspan(2)).empty());
}

bool is_name(Span lexemes) {
  if (!lexemes.empty() && is_any(lexemes.front(), {"\\max", "\\min", "\\det"})) {
    lexemes = lexemes.subspan(1);
    if (lexemes.empty()) return true;
  }
  if (lexemes.empty()) return false;
  if (is_any(lexemes.front(), {"\\lim", "\\sum", "\\prod", "\\int", "\\gcd"}))
    return split(lexemes, {"+", "-"}).size() == 1;
  if (const auto terms = split(lexemes, {":"}); terms.size() > 1) return std::ranges::all_of(terms, is_points);
  if (is_function(lexemes.front().text)) {
    // `\sin x = 0` is an equation to solve, but `\cos A` and `\tan\theta` belong to a given angle.
    const Span angle = is_bracketed(lexemes.subspan(1)) ? inside_of(lexemes.subspan(1)) : lexemes.subspan(1);
    return !angle.empty() && (is_measure(angle) || (angle.size() == 1 && is_greek(angle[0].text)));
  }
  const bool phrase = is_term(lexemes.front()) && lexemes.front().text.size() > 2 &&
                      std::ranges::all_of(lexemes, [](const Lexeme& each) {
                        return each.kind == Lexeme::Kind::letters && lower_case(each.text) != "not";
                      });
  return phrase || is_symbol(lexemes) || is_decorated(lexemes) || is_accented(lexemes) || is_measure(lexemes) ||
         is_named_ratio(lexemes);
}

bool recurs_in(Span name, Span value) {
  const std::string unknown = unknown_of(name);
  while (!unknown.empty() && !value.empty()) {
    const Lexeme& lexeme = value.front();
    value = value.subspan(1);
    if (lexeme.text == "_") value = after_argument(value);
    const bool product = lexeme.kind == Lexeme::Kind::letters && !lexeme.in_text && !is_word(lexeme);
    if (lexeme.text != unknown && !product) continue;
    const std::size_t at = lexeme.text.find(unknown);
    const bool subscripted = !value.empty() && value.front().text == "_";
    if (at != std::string::npos && (!subscripted || at + unknown.size() < lexeme.text.size())) return true;
  }
  return false;
}

std::string plain_name(Span name) {
  if (name.size() > 2 && name[0].text == "m" && name[1].text == "\\angle") name = name.subspan(1);
  const bool length = name.size() > 2 && name.front().text == "|" && is_points(inside_of(name));
  std::string text;
  for (const Lexeme& lexeme : length ? inside_of(name) : name) {
    if (is_any(lexeme, {"{", "}"})) continue;
    text += is_word(lexeme) ? lower_case(lexeme.text) : lexeme.text.substr(lexeme.text.starts_with('\\') ? 1 : 0);
  }
  return text;
}

}  // namespace troupe::math
