#include "engines/rewards/math/choice.h"

#include <algorithm>

namespace troupe::math {
namespace {

bool is_letter_up_to(const Lexeme& lexeme, char first, char last) {
  return lexeme.text.size() == 1 && lexeme.text[0] >= first && lexeme.text[0] <= last;
}

bool is_option_letter(const Lexeme& lexeme) {
  return is_letter_up_to(lexeme, 'A', 'J') || is_letter_up_to(lexeme, 'a', 'e');
}

/// Whether an option's letter stands at `at` as one would write another choice, and not as a part of the text.
bool is_other_choice(Span text, std::size_t at) {
  if (!is_option_letter(text[at])) return false;
  const bool capital = is_letter_up_to(text[at], 'A', 'J');
  const bool last = at + 1 == text.size();
  const bool opened = at > 0 && text[at - 1].text == "(";
  if (!last && text[at + 1].text == ")") return opened ? capital || at == 1 || text[at - 1].spaced : text[at].spaced;
  if (!capital) return false;
  if (!last && is_any(text[at + 1], {":", "."})) return true;
  if (at == 0) return last || text[1].kind != Lexeme::Kind::letters || text[1].text.size() == 1;  // Not "A cell".
  return is_any(text[at - 1], {"or", ",", ";", "/"}) ||
         (at == 2 && text[0].kind == Lexeme::Kind::number && text[1].text == "and");
}

bool is_option_text(Span text) {
  if (is_any(text.front(), {",", ";", "or", "and", "+", "*", "/", "^", "_", "=", "!", "\\cup", "\\cap"})) return false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool denies = at == 1 && text[0].text == "is" && is_any(text[1], {"wrong", "incorrect", "false", "not"});
    if (denies || is_other_choice(text, at)) return false;
  }
  return true;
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
  if (!apart || !is_option_text(text)) return std::nullopt;
  return Choice{.letter = letter, .text = text};
}

}  // namespace troupe::math
