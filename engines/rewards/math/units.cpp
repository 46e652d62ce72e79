#include "engines/rewards/math/units.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engines/rewards/math/algebra.h"

namespace troupe::math {
namespace {

// Words are in lower case, and have lost a plural's s.
// NOLINTBEGIN(bugprone-throwing-static-initialization): only a lack of memory could throw.
// clang-format off
const std::map<std::string, std::string> abbreviations{
    {"percent", "%"}, {"degree", "°"}, {"deg", "°"}, {"millimeter", "mm"}, {"millimetre", "mm"}, {"centimeter", "cm"},
    {"centimetre", "cm"}, {"meter", "m"}, {"metre", "m"}, {"kilometer", "km"}, {"kilometre", "km"}, {"inch", "in"},
    {"inche", "in"}, {"foot", "ft"}, {"feet", "ft"}, {"yard", "yd"}, {"mile", "mi"}, {"milligram", "mg"}, {"gram", "g"},
    {"kilogram", "kg"}, {"ounce", "oz"}, {"pound", "lb"}, {"milliliter", "ml"}, {"liter", "l"}, {"litre", "l"},
    {"second", "s"}, {"sec", "s"}, {"minute", "min"}, {"hour", "h"}, {"hr", "h"}, {"per", "/"}, {"sq", "square"},
    {"mph", "mi/h"}, {"kph", "km/h"}, {"usd", "dollar"}};
const std::map<std::string, long> scales{
    {"dozen", 12}, {"hundred", 100}, {"thousand", 1'000}, {"million", 1'000'000}, {"billion", 1'000'000'000},
    {"trillion", 1'000'000'000'000}};
const std::set<std::string> meaningful{
    "not", "no", "wrong", "maybe", "least", "most", "plu", "minu", "negative", "squared", "cubed", "factorial", "half",
    "halve", "third", "fourth", "fifth", "sixth", "eighth", "ninth", "twelfth", "hundredth", "thousandth", "one", "two", "three",
    "four", "five", "six", "seven", "eight", "nine", "ten"};
// clang-format on
// NOLINTEND(bugprone-throwing-static-initialization)

std::string singular(const std::string& text) {
  std::string word = lower_case(text);
  if (word.size() > 2 && word.ends_with('s')) word.pop_back();
  return word;
}

bool changes_meaning(const std::string& word) {
  return meaningful.contains(word) || word.ends_with("enth") || word.ends_with("tieth") || word.ends_with("illionth");
}

bool starts_unit(const Lexeme& lexeme, bool bare_words) {
  if (lexeme.text == "%" || lexeme.text == "°") return true;
  if (lexeme.kind != Lexeme::Kind::letters || lexeme.text == "i" || lexeme.text == "e") return false;
  if (lexeme.in_text) return true;
  if (!bare_words || (lexeme.text.size() == 1 && !lexeme.spaced)) return false;
  const std::string word = singular(lexeme.text);
  const bool known = abbreviations.contains(word) ||
                     std::ranges::any_of(abbreviations, [&](const auto& pair) { return pair.second == word; });
  return known || (lexeme.text.size() >= (lexeme.spaced ? 3U : 5U) && word.find_first_of("aeiou") != std::string::npos);
}

bool ends_number(const Lexeme& lexeme) {
  return lexeme.kind == Lexeme::Kind::number || lexeme.text == "}" || lexeme.text == ")" || lexeme.text == "\\pi";
}

/// Words, slashes and small exponents.
bool continues_unit(std::span<const Lexeme> rest) {
  bool in_exponent = false;
  return std::ranges::all_of(rest, [&](const Lexeme& lexeme) {
    if (lexeme.kind == Lexeme::Kind::number) return std::exchange(in_exponent, false) && lexeme.text.size() == 1;
    if (lexeme.text == "^") in_exponent = true;
    if (lexeme.text == "-") return in_exponent || lexeme.in_text;
    return lexeme.kind == Lexeme::Kind::letters ||
           std::string_view("% ° ^ { } / . '").find(lexeme.text) != std::string::npos;
  });
}

Unit read_unit(std::span<const Lexeme> lexemes) {
  Unit unit{.lexemes = lexemes.size()};
  std::string exponent;
  for (const Lexeme& lexeme : lexemes) {
    std::string word = singular(lexeme.text);
    if (const auto found = abbreviations.find(word); found != abbreviations.end()) word = found->second;
    if (changes_meaning(word)) throw Unreadable();
    if (const auto scale = scales.find(word); scale != scales.end()) {
      if (!unit.name.empty() || unit.scale > 100) throw Unreadable();
      unit.scale *= scale->second;
    } else if (word == "square" || word == "cubic") {
      exponent = word == "square" ? "^2" : "^3";
    } else if (word != "{" && word != "}" && word != ".") {
      unit.name += word + std::exchange(exponent, "");
    }
  }
  return unit;
}

}  // namespace

Unit trailing_unit(std::span<const Lexeme> quantity, bool bare_words) {
  if (quantity.size() > 2 && quantity[0].kind == Lexeme::Kind::number && quantity[1].text == "_") {
    const bool braced = quantity.size() == 5 && quantity[2].text == "{" && quantity[4].text == "}";
    if (braced || quantity.size() == 3)
      return {.lexemes = quantity.size() - 1, .name = "_" + quantity[braced ? 3 : 2].text};
  }
  constexpr std::size_t longest = 16;
  for (std::size_t start = quantity.size() > longest ? quantity.size() - longest : 1; start < quantity.size();
       ++start) {
    const auto rest = quantity.subspan(start);
    // A lone letter can be a unit in `5 m`, but not in `2\pi h`.
    const bool bare = bare_words && (start == (quantity[0].text == "-" ? 2U : 1U) || rest[0].text.size() > 1);
    if (ends_number(quantity[start - 1]) && starts_unit(rest[0], bare) && continues_unit(rest)) {
      const auto count = [&](const char* brace) { return std::ranges::count(rest, brace, &Lexeme::text); };
      if (count("{") == count("}")) return read_unit(rest);
    }
  }
  return {};
}

}  // namespace troupe::math
