#include "engines/rewards/math/choice.h"

#include <algorithm>

#include "engines/support/lower_case.h"

namespace troupe::math {
namespace {

bool is_letter_up_to(const Lexeme& lexeme, char first, char last) {
  return lexeme.text.size() == 1 && lexeme.text[0] >= first && lexeme.text[0] <= last;
}

bool is_option_letter(const Lexeme& lexeme) {
  return is_letter_up_to(lexeme, 'A', 'J') || is_letter_up_to(lexeme, 'a', 'e');
}

/// The word at `at` in lower case. Empty past either end.
std::string word_at(Span text, std::size_t at) {
  return at < text.size() ? lower_case(text[at].text) : "";
}

bool is_among(const std::string& word, Marks words) {
  return std::ranges::find(words, word) != words.end();
}

/// Whether the capital at `at` is an article, a name as in `point D`, a unit, or a part of a formula.
bool belongs_to_text(Span text, std::size_t at) {
  const std::string& letter = text[at].text;
  const std::string before = word_at(text, at - 1);
  const std::string next = word_at(text, at + 1);
  if (letter == "A" && at == 0 && next.size() > 1 && text[1].kind == Lexeme::Kind::letters) {
    return !is_among(next, {"is", "was", "too", "also", "as", "if", "but", "then", "instead", "works", "seems", "could",
                            "may", "might"});
  }
  if (is_among(before, {"point", "vertex", "angle", "\\angle", "line", "circle", "set", "matrix", "vitamin", "°"}))
    return true;
  if (is_among(next, {"^", "_", "="}) || (at > 1 && before == "+" && !is_letter_up_to(text[at - 2], 'A', 'J')))
    return true;
  return at > 0 && text[at - 1].kind == Lexeme::Kind::number && (next.empty() || next == "/") &&
         is_among(letter, {"A", "C", "F", "H", "J"});
}

/// Whether the letter of an option other than `chosen` stands at `at`.
bool is_other_choice(Span text, std::size_t at, char chosen) {
  if (!is_option_letter(text[at])) return false;
  const char letter = text[at].text[0];
  const bool capital = letter < 'a';
  const bool opened = at > 0 && text[at - 1].text == "(";
  const std::string next = word_at(text, at + 1);
  if (next == ")" && (opened ? capital || at == 1 || text[at - 1].spaced : text[at].spaced)) return true;
  if (letter == chosen) return false;
  if (!capital) {
    const bool after_word = at > 0 && text[at - 1].kind == Lexeme::Kind::letters && text[at - 1].text.size() > 1;
    return chosen >= 'a' && after_word && (letter != 'a' || next.empty());
  }
  if (next == ":" || next == ".") return true;
  // Unless the chosen letter is past E, `I` is a pronoun or a Roman numeral and not an option.
  return (letter != 'I' || (chosen > 'E' && chosen < 'a')) && !belongs_to_text(text, at);
}

/// Whether the words from `at` doubt the choice or take it back. `No` and `does not exist` may be the option's text.
bool denies_choice(Span text, std::size_t at) {
  const std::string word = word_at(text, at);
  if (is_among(word, {"wrong", "incorrect", "eliminated", "eliminate", "excluded", "rejected", "ruled", "discarded",
                      "mistake", "nope", "wait", "actually", "maybe", "perhaps", "possibly", "unsure"})) {
    return true;
  }
  if (at == 1 && word_at(text, 0) == "is" && is_among(word, {"false", "not", "out", "invalid"})) return true;
  const bool contracted = word == "t" && word_at(text, at - 1) == "'";
  if (!contracted && !is_among(word, {"not", "cannot", "never"})) return false;
  ++at;
  while (is_among(word_at(text, at), {"be", "the", "a", "an", "my"})) ++at;
  const std::string denied = word_at(text, at);
  // `not a right angle` describes a figure.
  if (denied == "right") return !is_among(word_at(text, at + 1), {"angle", "angled", "triangle", "-"});
  return is_among(denied, {"", ")", "correct", "true", "valid", "answer", "option", "choice", "it", "this", "sure"});
}

bool is_hedged(Span text, char chosen) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (denies_choice(text, at) || is_other_choice(text, at, chosen)) return true;
  }
  return false;
}

}  // namespace

std::optional<Choice> read_choice(Span lexemes) {
  if (lexemes.size() > 1 && is_any(lexemes.front(), {"Option", "option", "Choice", "choice"}))
    lexemes = lexemes.subspan(1);
  const bool opened = !lexemes.empty() && lexemes.front().text == "(";
  if (opened) lexemes = lexemes.subspan(1);
  if (lexemes.empty() || !is_option_letter(lexemes.front())) return std::nullopt;
  const char letter = lexemes.front().text[0];
  if (lexemes.size() == 1) return opened ? std::nullopt : std::optional(Choice{.letter = letter});
  // A small letter before a colon is part of a ratio, and `B - 1` is a difference.
  const bool capital = letter < 'a';
  const bool aside = lexemes[1].spaced && is_any(lexemes[1], {"(", "-"}) && std::ranges::any_of(lexemes, is_word);
  if (lexemes[1].text != ")" && (opened || !capital || !(aside || is_any(lexemes[1], {":", "."})))) return std::nullopt;
  Span text = lexemes.subspan(aside ? 1 : 2);
  if (!text.empty() && is_any(text.front(), {":", "."})) text = text.subspan(1);
  if (text.empty()) return Choice{.letter = letter};
  const bool apart = text.front().spaced || lexemes.front().in_text || (capital && text.front().text != "-");
  if (!apart || is_any(text.front(), {",", ";", "or", "and", "+", "*", "/", "^", "_", "=", "!", "\\cup", "\\cap"}))
    return std::nullopt;
  return Choice{.letter = letter, .text = text, .hedged = is_hedged(text, letter)};
}

}  // namespace troupe::math
