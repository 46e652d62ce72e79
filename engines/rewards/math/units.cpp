#include "engines/rewards/math/units.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "engines/rewards/math/algebra.h"
#include "engines/rewards/math/brackets.h"
#include "engines/support/lower_case.h"
#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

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
    {"mph", "mi/h"}, {"kph", "km/h"}, {"usd", "dollar"}, {"piece", "pc"}, {"year", "yr"}, {"week", "wk"},
    {"kilowatt", "kw"}, {"kwh", "kwh"}, {"hertz", "hz"}, {"kilojoule", "kj"}, {"ohm", "\\omega"}, {"度", "°"}};
const std::map<std::string, long> scales{
    {"dozen", 12}, {"hundred", 100}, {"thousand", 1'000}, {"million", 1'000'000}, {"billion", 1'000'000'000},
    {"trillion", 1'000'000'000'000}};
const std::set<std::string> meaningful{
    "not", "no", "wrong", "maybe", "least", "most", "plu", "minu", "negative", "squared", "cubed", "factorial", "half",
    "halve", "third", "fourth", "fifth", "sixth", "eighth", "ninth", "twelfth", "hundredth", "thousandth", "one", "two", "three",
    "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve", "twenty", "thirty", "forty", "fifty",
    "incorrect", "false", "impossible", "never", "except", "than", "twice", "doubled", "tripled", "halved", "root",
    "grand", "lakh", "crore", "mn", "bn", "zero"};
// clang-format on
// NOLINTEND(bugprone-throwing-static-initialization)

std::string singular(const std::string& text) {
  std::string word = lower_case(text);
  if (word.size() > 2 && word.ends_with('s')) word.pop_back();
  return word;
}

bool changes_meaning(const std::string& word) {
  // Chinese numerals, scales and denials, though not the thousand in a kilogram or a kilometre.
  static const Regex chinese("[一二两三四五六七八九十百万亿半负不非成折的以]|千(?![克米瓦])|分之");
  if (static_cast<unsigned char>(word.front()) >= 0x80 && chinese.search(word)) return true;
  return meaningful.contains(word) || word.ends_with("enth") || word.ends_with("tieth") || word.ends_with("illionth");
}

/// In `5 incorrect answers`, the adjective denies nothing.
bool counts_mistakes(Span unit) {
  return unit.size() == 2 && is_any(unit[0], {"incorrect", "wrong", "false"}) &&
         is_any(unit[1], {"answers", "responses", "questions", "problems", "statements", "guesses", "attempts", "items",
                          "positives", "negatives", "alarms"});
}

bool is_known_unit(const std::string& text) {
  if (text.size() == 1) return std::string_view("mgshlL").find(text) != std::string::npos;
  const std::string word = singular(text);
  return abbreviations.contains(word) ||
         std::ranges::any_of(abbreviations, [&](const auto& pair) { return pair.second == word; });
}

bool starts_unit(const Lexeme& lexeme, bool bare_words) {
  if (lexeme.text == "%" || lexeme.text == "°") return true;
  if (lexeme.text == "\\Omega") return lexeme.in_text || (bare_words && lexeme.spaced);
  if (lexeme.kind != Lexeme::Kind::letters || lexeme.text == "i" || lexeme.text == "e") return false;
  if (lexeme.in_text) return true;
  if (!bare_words || (lexeme.text.size() == 1 && !lexeme.spaced)) return false;
  if (is_known_unit(lexeme.text)) return !lexeme.in_math || lexeme.text != "mg";
  return is_word(lexeme) && lexeme.text.size() >= (!lexeme.spaced ? 5U : lexeme.in_math ? 4U : 3U);
}

/// Whether the lone letter at `at` is part of a unit, as in `m/s` or `°C`, and not a variable, as in `m^2 n` or `g h`.
bool is_unit_letter(Span unit, std::size_t at) {
  const Lexeme& letter = unit[at];
  const std::string before = at == 0 ? "" : singular(unit[at - 1].text);
  const Span after = unit.subspan(at + 1);
  const std::string next = after.empty() ? "" : after.front().text;
  if (before == "°" || before == "degree") return std::string_view("CFKNESW").find(letter.text) != std::string::npos;
  if (letter.text == "a" && next.size() > 1) return at > 0 || letter.in_text;
  if (letter.in_text) {
    const bool in_phrase = next == "." || next == "-" || (letter.text == "k" && next == "\\Omega") || before == "." ||
                           before == "'" || (before.size() > 1 && letter.text != lower_case(letter.text));
    return in_phrase || std::string_view("mgshltdACFHJKLMNTVW").find(letter.text) != std::string::npos;
  }
  if (!is_known_unit(letter.text)) return false;
  if (before == "/" || before == "per" || next == "/") return true;
  const std::size_t digit = after.size() > 1 && after[1].text == "{" ? 2 : 1;
  const std::string exponent = next == "^" && digit < after.size() ? after[digit].text : "";
  if (at > 0) return exponent == "-" || before == "square" || before == "sq" || before == "cubic";
  // In math mode a unit would be set upright, so a bare letter is a variable.
  return !letter.in_math && (exponent.empty() || (letter.text == "m" && (exponent == "2" || exponent == "3")));
}

bool has_only_unit_letters(Span unit) {
  for (std::size_t at = 0; at < unit.size(); ++at) {
    const Lexeme& lexeme = unit[at];
    if (lexeme.kind != Lexeme::Kind::letters) continue;
    if (lexeme.text.size() == 1) {
      if (!is_unit_letter(unit, at)) return false;
    } else if (lexeme.in_text) {
      if (lexeme.text.find_first_not_of("abcxyz") == std::string::npos && !is_any(lexeme, {"by", "cc", "cab", "baby"}))
        return false;
    } else if (!is_known_unit(lexeme.text) && !is_word(lexeme) &&
               !is_any(lexeme, {"of", "an", "to", "on", "at", "by", "for"})) {
      return false;
    }
  }
  return true;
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
    if (lexeme.text == "\\Omega") return &lexeme == rest.data() || rest.front().in_text;
    if (lexeme.text == "-") return in_exponent || lexeme.in_text;
    return lexeme.kind == Lexeme::Kind::letters ||
           std::string_view("% ° ^ { } / . '").find(lexeme.text) != std::string::npos;
  });
}

Unit read_unit(std::span<const Lexeme> lexemes) {
  Unit unit{.lexemes = lexemes.size()};
  std::string exponent;
  bool complete = false;  // What follows "of" is not part of the name.
  for (const Lexeme& lexeme : lexemes) {
    // Keep the case of M and H: molar is not metre, and henry is not hour.
    std::string word = is_any(lexeme, {"M", "H"}) ? lexeme.text : singular(lexeme.text);
    if (const auto found = abbreviations.find(word); found != abbreviations.end()) word = found->second;
    if (changes_meaning(word) && !counts_mistakes(lexemes)) throw Unreadable();
    if (const auto scale = scales.find(word); scale != scales.end()) {
      if (!unit.name.empty() || unit.scale > 100) throw Unreadable();
      unit.scale *= scale->second;
    } else if (word == "square" || word == "cubic") {
      exponent = word == "square" ? "^2" : "^3";
    } else if (word == "of" && !unit.name.empty()) {
      complete = true;
    } else if (!complete && word != "{" && word != "}" && word != ".") {
      unit.name += word + std::exchange(exponent, "");
    }
  }
  return unit;
}

/// A bit for each currency unit that the text names.
std::uint32_t kinds_of_money(std::string_view text) {
  if (text.find_first_not_of("0123456789.,-") == std::string_view::npos) return 0;
  static const Regex money(R"((?xi) (\\\$ | \A-?\$ (?!.*\$) | dollar | \bUSD\b) | (¢ | (?<![a-z])cents?\b)
      | (€ | euros?\b | \bEUR\b) | (£ | \bGBP\b) | (¥ | \byen\b) | (₹ | rupee | \bINR\b))");
  std::uint32_t kinds = 0;
  money.for_each_match(repair_utf8(text), [&](const RegexMatch& match) {
    for (std::size_t kind = 1; kind < match.groups.size(); ++kind) kinds |= match.groups[kind] ? 1U << kind : 0U;
  });
  return kinds;
}

/// As in `14 (pencils)`.
Unit bracketed_unit(Span quantity, Span bracket, bool bare_words) {
  const Span inside = inside_of(bracket);
  if (inside.empty() || bracket.size() == quantity.size() || has_any(inside, {"(", "["})) return {};
  const Span before = quantity.first(quantity.size() - bracket.size());
  Lexemes plain(before.begin(), before.end());
  plain.insert(plain.end(), inside.begin(), inside.end());
  plain[before.size()].spaced = bracket.front().spaced || inside.front().text.size() > 2;
  Unit unit = trailing_unit(plain, bare_words);
  if (unit.lexemes < inside.size()) return {};
  unit.lexemes += 2;
  return unit;
}

}  // namespace

bool in_other_money(std::string_view one, std::string_view other) {
  const std::uint32_t first = kinds_of_money(one);
  const std::uint32_t second = kinds_of_money(other);
  return first != 0 && second != 0 && (first & second) == 0;
}

Unit trailing_unit(std::span<const Lexeme> quantity, bool bare_words) {
  if (const Span bracket = last_bracket(quantity); !bracket.empty())
    return bracketed_unit(quantity, bracket, bare_words);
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
    const bool bare = bare_words && (start == (quantity[0].text == "-" ? 2U : 1U) ||
                                     (rest[0].text.size() > 1 && rest[0].text != "mg"));
    // In `2\pi \Omega`, `\Omega` is a frequency and not ohms.
    const auto is_factor = [](const Lexeme& each) { return each.text == "\\pi" || each.kind == Lexeme::Kind::letters; };
    if (rest[0].text == "\\Omega" && std::ranges::any_of(quantity.first(start), is_factor)) continue;
    if (ends_number(quantity[start - 1]) && starts_unit(rest[0], bare) && continues_unit(rest) &&
        has_only_unit_letters(rest)) {
      const auto count = [&](const char* brace) { return std::ranges::count(rest, brace, &Lexeme::text); };
      if (count("{") == count("}")) return read_unit(rest);
    }
  }
  return {};
}

}  // namespace troupe::math
