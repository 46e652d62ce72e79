#include <algorithm>
#include <initializer_list>
#include <utility>

#include "engines/rewards/math/answer.h"
#include "engines/rewards/math/expression.h"
#include "engines/rewards/math/units.h"

namespace troupe::math {
namespace {

using Kind = Answer::Kind;
using Span = std::span<const Lexeme>;
using Marks = std::initializer_list<std::string_view>;

bool is_any(const Lexeme& lexeme, Marks marks) {
  return std::ranges::find(marks, lexeme.text) != marks.end();
}

int depth_change(const Lexeme& lexeme) {
  if (is_any(lexeme, {"(", "[", "{", "\\{", "\\matrix"})) return 1;
  return is_any(lexeme, {")", "]", "}", "\\}", "\\endmatrix"}) ? -1 : 0;
}

/// At the marks that are in no bracket.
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

/// The mark at which `split` ended a piece that is not its last.
const std::string& mark_after(Span piece) {
  return piece.data()[piece.size()].text;
}

bool is_bracketed(Span lexemes) {
  int depth = 0;
  for (const Lexeme& lexeme : lexemes) {
    depth += depth_change(lexeme);
    if (depth <= 0) return lexemes.size() > 1 && &lexeme == &lexemes.back();
  }
  return false;
}

/// `x`, `AB`, `x_1`, `a_{n}`, `f(x)` or `(x, y)`.
bool is_name(Span lexemes) {
  if (lexemes.empty()) return false;
  if (lexemes.front().text == "(") {
    return lexemes.size() > 3 && is_bracketed(lexemes) &&
           std::ranges::all_of(split(lexemes.subspan(1, lexemes.size() - 2), {","}), is_name);
  }
  const Lexeme& first = lexemes.front();
  const bool is_word = first.kind == Lexeme::Kind::letters && (first.in_text || first.text != lower_case(first.text));
  if (!is_variable(first) && !is_word) return false;
  if (lexemes.size() == 1) return true;
  if (lexemes[1].text == "_") return lexemes.size() == 3 || is_bracketed(lexemes.subspan(2));
  return lexemes.size() == 4 && lexemes[1].text == "(" && lexemes[3].text == ")";
}

bool has_variable(Span lexemes) {
  return std::ranges::any_of(lexemes, is_variable);
}

std::string spelling_of(Span lexemes) {
  Lexemes bare;
  std::ranges::copy_if(lexemes, std::back_inserter(bare), [](const Lexeme& each) { return !is_any(each, {"{", "}"}); });
  return spelling(bare);
}

class AnswerReader {
 public:
  AnswerReader(Algebra& algebra, bool bare_units) : algebra_(algebra), bare_units_(bare_units) {}

  /// A lone member stands for itself.
  Answer list(Span lexemes) {
    Answer all = members(lexemes);
    if (all.items.size() == 1) return std::move(all.items.front());
    const auto pieces = split(lexemes, {"or"});
    const auto is_interval = [](const Answer& item) { return item.kind == Kind::sequence && item.items.size() == 2; };
    const bool inequalities = std::ranges::any_of(lexemes, [](const Lexeme& each) { return is_order(each.text); });
    if (inequalities && pieces.size() == all.items.size() && std::ranges::all_of(all.items, is_interval)) {
      all.kind = Kind::set_union;
    }
    return all;
  }

 private:
  static bool is_order(const std::string& mark) {
    return mark == "<" || mark == ">" || mark == "\\le" || mark == "\\ge";
  }

  /// A member with `\pm` counts as two.
  Answer members(Span lexemes) {
    Answer all{.kind = Kind::set};
    const int outer = plus_minus_;
    for (const Span piece : split(lexemes, {",", ";", "or", "and"})) {
      if (piece.empty() && !all.items.empty() && piece.data() != lexemes.data() + lexemes.size()) continue;  // ", and"
      plus_minus_ = 1;
      all.items.push_back(statement(piece));
      const bool two_signs =
          std::ranges::any_of(piece, [](const Lexeme& each) { return is_any(each, {"\\pm", "\\mp"}); });
      if (!two_signs || all.items.back().kind == Kind::set) continue;
      plus_minus_ = -1;
      all.items.push_back(statement(piece));
    }
    plus_minus_ = outer;
    return all;
  }

  Answer statement(Span lexemes) {
    algebra_.spend(4 * lexemes.size());
    if (++depth_ > max_depth) throw TooMuchWork();
    const auto sides = split(lexemes, {"=", "\\in", "<", ">", "\\le", "\\ge"});
    Answer answer;
    if (sides.size() == 1) {
      answer = object(lexemes);
    } else {
      answer = is_order(mark_after(sides[0])) ? inequality(sides) : equation(sides);
    }
    --depth_;
    return answer;
  }

  Value expression(Span lexemes) { return read_expression(algebra_, lexemes, plus_minus_); }

  Value difference(Span left, Span right) { return algebra_.sum(expression(left), negated(expression(right))); }

  Answer equation(const std::vector<Span>& sides) {
    const bool named = is_name(sides[0]);
    for (std::size_t i = 0; i + 1 < sides.size(); ++i) {
      if (mark_after(sides[i]) != "=" && (!named || i != 0)) throw Unreadable();
    }
    if (!named && sides.size() == 2 && (has_variable(sides[0]) || has_variable(sides[1]))) {
      Value gap = difference(sides[0], sides[1]);
      if (!gap.numerator.empty()) return {.kind = Kind::equation, .difference = std::move(gap)};
    }
    // What is left is a chain such as x = 6/4 = 1.5, which must be true.
    Answer answer = object(sides.back());
    for (std::size_t i = named ? 1 : 0; i + 1 < sides.size(); ++i) {
      if (!same_answer(algebra_, object(sides[i]), answer)) throw Unreadable();
    }
    if (!named) return answer;
    answer.name = spelling_of(sides[0]);
    if (answer.value && is_variable(sides[0].front())) {
      answer.difference = algebra_.sum(expression(sides[0]), negated(*answer.value));
    }
    return answer;
  }

  /// Bounds on one variable become an interval.
  Answer inequality(std::vector<Span> sides) {
    if (sides.size() > 3) throw Unreadable();
    const bool falls = mark_after(sides[0]) == ">" || mark_after(sides[0]) == "\\ge";
    std::vector<bool> strict;
    for (std::size_t i = 0; i + 1 < sides.size(); ++i) {
      const std::string& mark = mark_after(sides[i]);
      if (mark != (falls ? ">" : "<") && mark != (falls ? "\\ge" : "\\le")) throw Unreadable();
      strict.insert(falls ? strict.begin() : strict.end(), mark.size() == 1);
    }
    if (falls) std::ranges::reverse(sides);
    const auto is_bounded = [&](std::size_t i) {
      return is_name(sides[i]) && (sides.size() == 3 || !has_variable(sides[1 - i]));
    };
    if (!is_bounded(1) && (sides.size() == 3 || !is_bounded(0))) {
      if (sides.size() == 3) throw Unreadable();
      return {.kind = Kind::inequality, .text = strict[0] ? "<" : "\\le", .difference = difference(sides[1], sides[0])};
    }
    const std::size_t middle = is_bounded(1) ? 1 : 0;
    const Value infinity = algebra_.symbol("infinity");
    const bool has_top = middle + 1 < sides.size();
    Answer interval{.kind = Kind::sequence, .name = spelling_of(sides[middle])};
    interval.text = {middle == 1 && !strict[0] ? '[' : '(', has_top && !strict[middle] ? ']' : ')'};
    interval.items.push_back(middle == 1 ? object(sides[0]) : Answer{.value = negated(infinity)});
    interval.items.push_back(has_top ? object(sides[middle + 1]) : Answer{.value = infinity});
    return interval;
  }

  Answer sequence(const std::string& brackets, const std::vector<Span>& pieces) {
    Answer answer{.kind = Kind::sequence, .text = brackets};
    for (const Span piece : pieces) answer.items.push_back(statement(piece));
    return answer;
  }

  /// A single column equals a tuple.
  Answer matrix(Span inside) {
    Answer rows{.kind = Kind::sequence, .text = "()"};
    for (const Span row : split(inside, {"\\\\"})) {
      if (row.empty()) continue;
      const auto cells = split(row, {"&"});
      rows.items.push_back(cells.size() == 1 ? statement(row) : sequence("()", cells));
    }
    return rows;
  }

  std::optional<Answer> collection(Span lexemes) {
    const std::string brackets = lexemes.front().text + lexemes.back().text;
    const Span inside = lexemes.subspan(1, lexemes.size() - 2);
    if (brackets == "\\matrix\\endmatrix") return matrix(inside);
    if (brackets == "\\{\\}") {
      if (inside.empty()) return Answer{.kind = Kind::set};
      const bool builder = inside.size() > 2 && is_variable(inside[0]) && is_any(inside[1], {"|", ":"});
      return builder ? list(inside.subspan(2)) : members(inside);
    }
    const auto pieces = split(inside, {",", ";"});
    if (pieces.size() == 1) return std::nullopt;
    return brackets == "{}" ? members(inside) : sequence(brackets, pieces);
  }

  std::optional<Answer> words(Span lexemes) {
    const auto is_word = [](const Lexeme& lexeme) { return lexeme.kind == Lexeme::Kind::letters; };
    const auto is_long = [&](const Lexeme& lexeme) { return is_word(lexeme) && lexeme.text.size() > 1; };
    const auto fits = [&](const Lexeme& lexeme) {
      return is_word(lexeme) || (lexeme.in_text && is_any(lexeme, {"-", "'", "."}));
    };
    if (!std::ranges::all_of(lexemes, fits) || std::ranges::none_of(lexemes, is_long)) return std::nullopt;
    Answer answer{.kind = Kind::words, .text = lower_case(spelling_of(lexemes))};
    if (lexemes.size() == 1 && !lexemes[0].in_text && lexemes[0].text.size() <= 3) answer.value = expression(lexemes);
    return answer;
  }

  Answer object(Span lexemes) {
    if (lexemes.empty()) throw Unreadable();
    if (const auto pieces = split(lexemes, {"\\cup"}); pieces.size() > 1) {
      Answer all = sequence("", pieces);
      all.kind = Kind::set_union;
      return all;
    }
    if (std::optional<Answer> found = is_bracketed(lexemes) ? collection(lexemes) : words(lexemes))
      return *std::move(found);
    const Unit unit = trailing_unit(lexemes, bare_units_ && !has_variable(lexemes.first(1)));
    Value value = expression(lexemes.first(lexemes.size() - unit.lexemes));
    if (unit.scale != 1) value = algebra_.product(value, number(unit.scale));
    return {.value = std::move(value), .text = unit.name};
  }

  Algebra& algebra_;
  bool bare_units_;
  int plus_minus_ = 1;
  int depth_ = 0;
};

}  // namespace

Answer read_answer(Algebra& algebra, std::span<const Lexeme> lexemes, bool bare_units) {
  return AnswerReader(algebra, bare_units).list(lexemes);
}

}  // namespace troupe::math
