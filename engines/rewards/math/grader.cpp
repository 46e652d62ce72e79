#include "engines/rewards/math/grader.h"

#include <algorithm>
#include <set>

#include "engines/rewards/math/answer.h"
#include "engines/rewards/math/choice.h"
#include "engines/rewards/math/expression.h"
#include "engines/rewards/math/names.h"
#include "engines/rewards/math/units.h"
#include "engines/support/error.h"
#include "engines/support/lower_case.h"
#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::math {
namespace {

constexpr std::size_t max_text_size = 8000;
constexpr std::ptrdiff_t max_words = 12;
constexpr std::ptrdiff_t max_words_beside_number = 2;
constexpr const char* prose_problem = "it reads as prose; give the answer alone, or mark it with #### or \\boxed{}";

std::optional<Answer> try_reading(Algebra& algebra, Span lexemes, bool bare_units) {
  try {
    return read_answer(algebra, lexemes, bare_units);
  } catch (const Unreadable&) {
    return std::nullopt;
  }
}

std::optional<Answer> read_label(Algebra& algebra, Span lexemes) {
  std::optional<Answer> label = try_reading(algebra, lexemes, /*bare_units=*/true);
  return label ? label : try_reading(algebra, lexemes, /*bare_units=*/false);
}

std::ptrdiff_t count_words(Span lexemes) {
  return std::ranges::count_if(lexemes, [](const Lexeme& lexeme) {
    return lexeme.kind == Lexeme::Kind::letters && lexeme.text.size() > 1 && !lexeme.in_text;
  });
}

bool has_number(Span lexemes) {
  return std::ranges::count(lexemes, Lexeme::Kind::number, &Lexeme::kind) > 0;
}

std::string spelling_in_any_case(Span lexemes) {
  Lexemes lowered(lexemes.begin(), lexemes.end());
  for (Lexeme& lexeme : lowered) {
    if (lexeme.kind == Lexeme::Kind::letters && lexeme.text.size() > 1) lexeme.text = lower_case(lexeme.text);
  }
  return spelling(lowered);
}

/// The `1:2` of `AB:CD = 1:2`.
Span without_name(Span lexemes) {
  const std::vector<Span> sides = split(lexemes, {"="});
  return sides.size() == 2 && is_name(sides[0]) ? sides[1] : lexemes;
}

/// `whole` is the source text of `given`, if `given` is the whole answer.
bool means_the_same(Span given, Span label, std::optional<std::string_view> whole = std::nullopt) {
  if (spelling(given) == spelling(label)) return true;
  Algebra algebra;
  const std::optional<Answer> expected = read_label(algebra, label);
  if (!expected) {
    const std::string spelt = spelling_in_any_case(given);
    return spelt == spelling_in_any_case(without_name(label)) || spelt == spelling_in_any_case(label) ||
           spelling_in_any_case(without_name(given)) == spelling_in_any_case(label);
  }
  const auto reads_as_label = [&](Span lexemes, bool bare_units) {
    const std::optional<Answer> reading = try_reading(algebra, lexemes, bare_units);
    return reading && same_answer(algebra, *reading, *expected);
  };
  if (reads_as_label(given, /*bare_units=*/true)) return true;
  // `5 m` may be a product, and `100,200` a list if the label is one.
  if (whole && expected->kind == Answer::Kind::set && expected->items.size() > 1) {
    return reads_as_label(lex(*whole, /*commas_group=*/false), /*bare_units=*/false);
  }
  return std::ranges::count(given, Lexeme::Kind::letters, &Lexeme::kind) > 0 &&
         reads_as_label(given, /*bare_units=*/false);
}

/// Whether two texts of the same option letter agree. A phrase may be reworded, but a value or a single word may not.
bool same_option_text(Span given, Span label) {
  if (std::ranges::none_of(label, is_word) || (has_number(given) && has_number(label)))
    return means_the_same(given, label);
  const auto says = [](Span text, const std::string& word) {
    return std::ranges::any_of(text, [&](const Lexeme& each) { return lower_case(each.text) == lower_case(word); });
  };
  const auto negates = [&](Span text) { return says(text, "not") || says(text, "no") || says(text, "false"); };
  if (negates(given) != negates(label)) return false;
  if (label.size() == 1) return says(given, label[0].text);
  return given.size() > 1 || says(label, given[0].text) || means_the_same(given, label);
}

/// `\text{There are } 5` is a sentence about an answer, while `n \text{ is a power of } 2` is itself an answer.
bool is_sentence(Span lexemes) {
  static const std::set<std::string> words{"answer", "ans", "about", "approximately", "\\approx"};
  for (std::size_t at = 0; at < lexemes.size(); ++at) {
    const std::string word = lower_case(lexemes[at].text);
    if (words.contains(word)) return true;
    if (word != "is" && word != "are") continue;
    const bool gives_number = at + 1 < lexemes.size() && lexemes[at + 1].kind == Lexeme::Kind::number;
    if (!lexemes[at].in_text || (gives_number && std::ranges::none_of(lexemes, is_variable))) return true;
  }
  return false;
}

/// A label that is not mathematics matches only an answer that repeats it. Returns why no answer would, if so.
std::optional<std::string> why_never_repeated(Span lexemes) {
  const auto is_filler = [](const Lexeme& each) {
    return is_any(each, {"?", "-", "_", ",", ";", ":", "\\ldots", "{", "}"});
  };
  if (std::ranges::all_of(lexemes, is_filler)) return "it is only punctuation; give the expected answer";
  int depth = 0;
  for (const Lexeme& lexeme : lexemes) depth += depth_change(lexeme);
  const bool signed_script = lexemes.size() > 1 && lexemes[lexemes.size() - 2].text == "^";
  const bool dangles = lexemes.size() > 1 && !signed_script &&
                       is_any(lexemes.back(), {"=", "/", "^", "_", ",", "\\frac", "\\sqrt", "\\approx", "or", "and"});
  if (dangles || (depth > 0 && !has_any(lexemes, {"\\{", "["})) || lexemes.back().text == "\\") {
    return "it is cut short; give the whole answer";
  }
  const bool wordy = has_number(lexemes) ? is_sentence(lexemes) || count_words(lexemes) > max_words_beside_number
                                         : count_words(lexemes) > max_words;
  return wordy ? std::optional<std::string>(prose_problem) : std::nullopt;
}

/// Detects a label that is a list, a dict or a missing value that a program turned into text.
std::optional<std::string> why_no_answer(std::string_view label) {
  static const Regex container(R"(\A(?:(?:array\()?[\[({][\[\s]*["']|\[\s*\]\z|b?(["']).*\1\z))");
  if (container.search(repair_utf8(label))) {
    return "it is a list, an object or a quoted string written out as text; give the answer alone, without quotes";
  }
  if (label == "nan" || label == "NaN" || label == "null" || label == "<NA>") {
    return "it stands for a missing value; give the expected answer";
  }
  if (label.find("think>") != std::string_view::npos) return prose_problem;
  return std::nullopt;
}

}  // namespace

bool matches(std::string_view answer, std::string_view label) try {
  if (answer.size() > max_text_size) throw TooMuchWork();
  if (in_other_money(answer, label)) return false;
  const Lexemes given = lex(answer, /*commas_group=*/true);
  const Lexemes expected = lex(label, /*commas_group=*/true);
  const std::optional<Choice> chosen = read_choice(given);
  const std::optional<Choice> right = read_choice(expected);
  if (chosen && right) {
    if (chosen->letter != right->letter) return false;
    const bool hedged = chosen->hedged || right->hedged;
    if (chosen->text.empty() || right->text.empty()) return !hedged;
    return hedged ? means_the_same(chosen->text, right->text) : same_option_text(chosen->text, right->text);
  }
  // If only one side has the option's letter, its text is compared.
  const auto has_text = [](const Choice& each) { return !each.hedged && !each.text.empty(); };
  if (chosen && has_text(*chosen) && means_the_same(chosen->text, expected)) return true;
  if (right && has_text(*right) && means_the_same(given, right->text)) return true;
  return means_the_same(given, expected, answer);
} catch (const Undefined&) {
  return false;
} catch (const TooMuchWork&) {
  throw InputError("the answer is too long or too intricate to compare with the label");
}

bool is_prose(std::string_view answer) try {
  if (answer.size() > max_text_size) return false;
  const Lexemes lexemes = lex(answer, /*commas_group=*/true);
  Algebra algebra;
  return count_words(lexemes) > 0 && !(has_number(lexemes) && read_label(algebra, lexemes));
} catch (const Undefined&) {
  return false;
} catch (const TooMuchWork&) {
  return false;
}

std::optional<std::string> label_problem(std::string_view label) try {
  if (label.size() > max_text_size) throw TooMuchWork();
  // Most labels of a large data set are whole numbers.
  if (!label.empty() && label.find_first_not_of("0123456789") == std::string_view::npos) return std::nullopt;
  const Lexemes lexemes = lex(label, /*commas_group=*/true);
  if (lexemes.empty()) return "it is empty; give the expected answer";
  if (label.find_first_of("\"'[nN<>") != std::string_view::npos) {
    if (auto problem = why_no_answer(label)) return problem;
  }
  const auto count = [&](const char* mark) { return std::ranges::count(lexemes, mark, &Lexeme::text); };
  if (count("{") != count("}")) return "its braces do not pair up";
  if (count("#") > 0 || label.find("\\boxed") != std::string_view::npos)
    return "its final #### or \\boxed marks nothing";
  Algebra algebra;
  const std::optional<Answer> answer = read_label(algebra, lexemes);
  if (const std::optional<Choice> choice = read_choice(lexemes); choice && !choice->hedged) return std::nullopt;
  if (!answer) return why_never_repeated(lexemes);
  if (!has_number(lexemes) && count_words(lexemes) > max_words) return prose_problem;
  return std::nullopt;
} catch (const Undefined&) {
  return "it has no value, as with a division by zero";
} catch (const TooMuchWork&) {
  return "it is too long or too intricate; give the answer alone, or mark it with #### or \\boxed{}";
}

}  // namespace troupe::math
