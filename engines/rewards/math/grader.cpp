#include "engines/rewards/math/grader.h"

#include <algorithm>

#include "engines/rewards/math/answer.h"
#include "engines/support/error.h"

namespace troupe::math {
namespace {

constexpr std::size_t max_text_size = 8000;
constexpr std::ptrdiff_t max_words = 12;
constexpr std::ptrdiff_t max_words_beside_number = 2;

std::optional<Answer> try_reading(Algebra& algebra, const Lexemes& lexemes, bool bare_units) {
  try {
    return read_answer(algebra, lexemes, bare_units);
  } catch (const Unreadable&) {
    return std::nullopt;
  }
}

std::optional<Answer> read_label(Algebra& algebra, const Lexemes& lexemes) {
  std::optional<Answer> label = try_reading(algebra, lexemes, /*bare_units=*/true);
  return label ? label : try_reading(algebra, lexemes, /*bare_units=*/false);
}

std::ptrdiff_t count_words(const Lexemes& lexemes) {
  return std::ranges::count_if(lexemes, [](const Lexeme& lexeme) {
    return lexeme.kind == Lexeme::Kind::letters && lexeme.text.size() > 1 && !lexeme.in_text;
  });
}

bool has_number(const Lexemes& lexemes) {
  return std::ranges::count(lexemes, Lexeme::Kind::number, &Lexeme::kind) > 0;
}

bool means_the_same(std::string_view answer, const Lexemes& given, const Lexemes& label) {
  Algebra algebra;
  const std::optional<Answer> expected = read_label(algebra, label);
  if (!expected) return false;
  const auto reads_as_label = [&](const Lexemes& lexemes, bool bare_units) {
    const std::optional<Answer> reading = try_reading(algebra, lexemes, bare_units);
    return reading && same_answer(algebra, *reading, *expected);
  };
  if (reads_as_label(given, /*bare_units=*/true)) return true;
  // `5 m` may be a product, and `100,200` a list if the label is one.
  const bool splits = expected->kind == Answer::Kind::set && expected->items.size() > 1;
  const bool has_letters = std::ranges::count(given, Lexeme::Kind::letters, &Lexeme::kind) > 0;
  return (splits || has_letters) && reads_as_label(lex(answer, /*commas_group=*/!splits), /*bare_units=*/false);
}

}  // namespace

bool matches(std::string_view answer, std::string_view label) try {
  if (answer.size() > max_text_size) throw TooMuchWork();
  const Lexemes given = lex(answer, /*commas_group=*/true);
  const Lexemes expected = lex(label, /*commas_group=*/true);
  return spelling(given) == spelling(expected) || means_the_same(answer, given, expected);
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
  const Lexemes lexemes = lex(label, /*commas_group=*/true);
  if (lexemes.empty()) return "it is empty; give the expected answer";
  const auto count = [&](const char* mark) { return std::ranges::count(lexemes, mark, &Lexeme::text); };
  if (count("{") != count("}")) return "its braces do not pair up";
  if (count("#") > 0 || label.find("\\boxed") != std::string_view::npos)
    return "its final #### or \\boxed marks nothing";
  Algebra algebra;
  const std::optional<Answer> answer = read_label(algebra, lexemes);
  const std::ptrdiff_t words = count_words(lexemes);
  if (has_number(lexemes) ? answer || words <= max_words_beside_number : words <= max_words) return std::nullopt;
  return "it reads as prose; give the answer alone, or mark it with #### or \\boxed{}";
} catch (const Undefined&) {
  return "it has no value, as with a division by zero";
} catch (const TooMuchWork&) {
  return "it is too long or too intricate; give the answer alone, or mark it with #### or \\boxed{}";
}

}  // namespace troupe::math
