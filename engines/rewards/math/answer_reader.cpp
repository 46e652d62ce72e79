#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "engines/rewards/math/answer.h"
#include "engines/rewards/math/brackets.h"
#include "engines/rewards/math/expression.h"
#include "engines/rewards/math/names.h"
#include "engines/rewards/math/set_union.h"
#include "engines/rewards/math/units.h"
#include "engines/support/lower_case.h"

namespace troupe::math {
namespace {

using Kind = Answer::Kind;

bool has_variable(Span lexemes) {
  return std::ranges::any_of(lexemes, is_variable);
}

bool has_letters(Span lexemes) {
  return has_variable(lexemes) || std::ranges::count(lexemes, Lexeme::Kind::letters, &Lexeme::kind) > 0;
}

/// A decimal, with any sign, power of ten and unit.
bool is_rounded(Span lexemes) {
  if (!lexemes.empty() && is_any(lexemes.front(), {"-", "\\pm"})) lexemes = lexemes.subspan(1);
  if (lexemes.empty() || lexemes.front().kind != Lexeme::Kind::number) return false;
  const Span rest = lexemes.subspan(1, lexemes.size() - 1 - trailing_unit(lexemes, /*bare_words=*/true).lexemes);
  return rest.empty() || (rest.size() > 2 && rest[0].text == "*" && rest[1].text == "10") ||
         (rest.size() == 1 && rest[0].text == "\\ldots");
}

/// One in the last significant place: `0.01` for `3.10`, `0100` for `1200`, and `0.1e5` for `2.5e5`.
std::string last_place(std::string numeral) {
  const std::size_t end = std::min(numeral.find('e'), numeral.size());
  const std::size_t nonzero = numeral.find_last_not_of('0', end - 1);
  const bool whole = numeral.find('.') == std::string::npos && nonzero != std::string::npos;
  for (std::size_t at = 0; at < end; ++at) {
    if (numeral[at] != '.') numeral[at] = at == (whole ? nonzero : end - 1) ? '1' : '0';
  }
  return numeral;
}

class AnswerReader {
 public:
  AnswerReader(Algebra& algebra, bool bare_units) : algebra_(algebra), bare_units_(bare_units) {}

  Answer list(Span lexemes) {
    std::vector<Answer> alternatives;
    const std::vector<Span> pieces = split(lexemes, {"or", ";"});
    for (Span piece : pieces) {
      if (pieces.size() > 1 && !piece.empty() && piece.back().text == ",") piece = piece.first(piece.size() - 1);
      Answer group = members(piece);
      // In `x=1, y=2 or x=2, y=1`, each pair is one solution.
      if (pieces.size() > 1 && has_several_unknowns(group)) {
        alternatives.push_back(std::move(group));
      } else {
        std::ranges::move(group.items, std::back_inserter(alternatives));
      }
    }
    if (alternatives.size() == 1) return std::move(alternatives.front());
    Answer all{.kind = Kind::set, .items = std::move(alternatives)};
    if (split(lexemes, {"and"}).size() == 2 && all.items.size() == 2) {
      if (std::optional<Answer> both = between_bounds(algebra_, all.items[0], all.items[1])) return *std::move(both);
    }
    if (split(lexemes, {"or"}).size() == 1) return all;
    if (has_several_unknowns(all)) throw Unreadable();
    const bool bounds = has_any(lexemes, {"<", ">", "\\le", "\\ge", "\\in"}) && !has_any(lexemes, {"and"});
    return bounds && std::ranges::any_of(all.items, is_interval) ? united(algebra_, std::move(all.items)) : all;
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
      if (!has_any(piece, {"\\pm", "\\mp"}) || all.items.back().kind == Kind::set) continue;
      // Two `\pm` signs are ambiguous: they may stand for two members or for four.
      if (std::ranges::count(split(piece, {"\\approx"}).front(), "\\pm", &Lexeme::text) > 1) throw Unreadable();
      plus_minus_ = -1;
      all.items.push_back(statement(piece));
    }
    plus_minus_ = outer;
    return all;
  }

  Answer statement(Span lexemes) {
    algebra_.spend(4 * lexemes.size());
    if (++depth_ > max_depth) throw TooMuchWork();
    Span decimals;
    if (const Span aside = last_bracket(lexemes);
        aside.size() > 3 && aside[1].text == "\\approx" && is_rounded(inside_of(aside).subspan(1))) {
      decimals = inside_of(aside).subspan(1);
      lexemes = lexemes.first(lexemes.size() - aside.size());
    }
    const auto sides = split(lexemes, {"=", "\\in", "<", ">", "\\le", "\\ge"});
    Answer answer;
    if (const auto forms = split(lexemes, {"\\approx"}); forms.size() > 1) {
      answer = approximation(forms);
    } else if (sides.size() == 1) {
      answer = object(lexemes);
    } else if (const Span rest = lexemes.first(lexemes.size() - sides.back().size() - 1);
               lexemes.back().text == "\\ldots" && mark_after(rest) == "=" && is_rounded(sides.back())) {
      answer = approximation({rest, sides.back()});
    } else {
      answer = is_order(mark_after(sides[0])) ? inequality(sides) : equation(sides);
    }
    if (!decimals.empty()) check_rounding(answer, decimals);
    --depth_;
    return answer;
  }

  /// When an answer gives an exact value and its decimal approximation, the exact value counts.
  Answer approximation(const std::vector<Span>& forms) {
    if (!std::all_of(forms.begin() + 2, forms.end(), is_rounded)) throw Unreadable();
    if (forms[0].empty() || is_name(forms[0])) {
      Answer value = object(forms[1]);
      for (std::size_t i = 2; i < forms.size(); ++i) check_rounding(value, forms[i]);
      return forms[0].empty() ? value : named(forms[0], std::move(value));
    }
    const bool exact_first = is_rounded(forms[1]);
    if (!exact_first && !is_rounded(forms[0])) throw Unreadable();
    Answer exact = statement(forms[exact_first ? 0 : 1]);
    const Unit unit = trailing_unit(forms[exact_first ? 1 : 0], bare_units_);
    if (exact.kind != Kind::quantity || unit.scale != 1) throw Unreadable();
    check_rounding(exact, forms[exact_first ? 1 : 0]);
    for (std::size_t i = 2; i < forms.size(); ++i) check_rounding(exact, forms[i]);
    if (exact.text.empty() && unit.name != "%" && unit.name != "°") exact.text = unit.name;
    return exact;
  }

  /// `5 \approx 7` gives two answers, so decimals must be the exact value, rounded or cut off.
  void check_rounding(const Answer& exact, Span decimals) {
    const Unit unit = trailing_unit(decimals, /*bare_words=*/true);
    if (!exact.value || (!exact.text.empty() && !unit.name.empty() && exact.text != unit.name)) return;
    Lexemes digits(decimals.begin(), decimals.end() - static_cast<std::ptrdiff_t>(unit.lexemes));
    const bool endless = digits.back().text == "\\ldots";
    if (endless) digits.pop_back();
    const Value shown = expression(digits);
    std::string& numeral = digits[digits.front().kind == Lexeme::Kind::number ? 0 : 1].text;
    numeral = last_place(numeral);
    const Value place = expression(digits);
    const auto rounds = [&](const Value& factor) {
      const Value value = algebra_.quotient(algebra_.product(*exact.value, factor), number(unit.scale));
      const Value places_off = algebra_.quotient(algebra_.sum(value, negated(shown)), place);
      if (const std::optional<mpq_class> off = algebra_.rational(places_off))
        return *off >= mpq_class(-1, 2) && (*off < 1 || (endless && *off == 1));
      // Decimals of an irrational value are often worked out from a rounded root or pi.
      constexpr double slack = 0.01;
      const double off = algebra_.estimate(places_off);
      if (std::isnan(off) || (2 * off >= -1 && off < 1)) return true;
      return std::abs(off) <= slack * std::abs(algebra_.estimate(algebra_.quotient(shown, place)));
    };
    if (rounds(number(1))) return;
    const std::string& lone_unit = exact.text.empty() ? unit.name : exact.text;
    if (exact.text == unit.name || (lone_unit != "%" && lone_unit != "°")) throw Unreadable();
    const Value pi = algebra_.symbol("pi", {}, /*positive=*/true);
    const Value factor = lone_unit == "%" ? number(100) : algebra_.quotient(number(180), pi);
    if (!rounds(exact.text.empty() ? factor : algebra_.quotient(number(1), factor))) throw Unreadable();
  }

  Answer named(Span name, Answer answer) {
    answer.name = plain_name(name);
    if (!answer.value || (!is_variable(name.front()) && !is_function(name.front().text))) return answer;
    // Before `=`, `y(1)` is a function's value, which an expression would take for a product.
    if (name.size() > 1 && name[1].text == "(" && is_variable(name.front()) && name.front().text != "f") return answer;
    try {
      answer.difference = algebra_.sum(expression(name), negated(*answer.value));
    } catch (const Unreadable&) {
      answer.difference.reset();  // A name such as `m_{\max}` is no expression.
    }
    return answer;
  }

  Value expression(Span lexemes) { return read_expression(algebra_, lexemes, plus_minus_); }

  Value difference(Span left, Span right) { return algebra_.sum(expression(left), negated(expression(right))); }

  Answer equation(const std::vector<Span>& sides) {
    const Span last = sides.back();
    const bool has_name =
        is_name(sides[0]) && (mark_after(sides[0]) != "=" ||
                              !recurs_in(sides[0], last.first(last.size() - trailing_unit(last, bare_units_).lexemes)));
    for (std::size_t i = 0; i + 1 < sides.size(); ++i) {
      if (mark_after(sides[i]) != "=" && (!has_name || i != 0)) throw Unreadable();
    }
    if (!has_name && sides.size() == 2 && (has_letters(sides[0]) || has_variable(sides[1]))) {
      Value gap = difference(sides[0], sides[1]);
      if (!gap.numerator.empty()) return {.kind = Kind::equation, .difference = std::move(gap)};
    }
    // The rest is a chain of equalities such as x = 6/4 = 1.5, which must hold.
    Answer answer = object(sides.back());
    for (std::size_t i = has_name ? 1 : 0; i + 1 < sides.size(); ++i) {
      if (!same_answer(algebra_, object(sides[i]), answer)) throw Unreadable();
    }
    return has_name ? named(sides[0], std::move(answer)) : answer;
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
      return is_symbol(sides[i]) && (sides.size() == 3 || !has_variable(sides[1 - i]));
    };
    if (!is_bounded(1) && (sides.size() == 3 || !is_bounded(0))) {
      if (sides.size() == 3) throw Unreadable();
      return {.kind = Kind::inequality, .text = strict[0] ? "<" : "\\le", .difference = difference(sides[1], sides[0])};
    }
    const std::size_t middle = is_bounded(1) ? 1 : 0;
    const Value infinity = algebra_.symbol("infinity");
    const bool has_top = middle + 1 < sides.size();
    Answer interval{.kind = Kind::sequence, .name = plain_name(sides[middle])};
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

  /// A system of statements, one to a row.
  Answer system(Span inside) {
    Answer all{.kind = Kind::set};
    for (Span row : split(inside, {"\\\\"})) {
      if (!row.empty() && is_any(row.back(), {",", ";", "."})) row = row.first(row.size() - 1);
      if (!row.empty()) all.items.push_back(statement(row));
    }
    return all;
  }

  std::optional<Answer> collection(Span lexemes) {
    const std::string brackets = lexemes.front().text + lexemes.back().text;
    const Span inside = inside_of(lexemes);
    if (brackets == "\\cases\\endcases") return system(inside);
    if (brackets == "\\lfloor\\rfloor" || brackets == "\\lceil\\rceil") return std::nullopt;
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
    const auto is_letters = [](const Lexeme& lexeme) { return lexeme.kind == Lexeme::Kind::letters; };
    const auto is_long = [&](const Lexeme& lexeme) { return is_letters(lexeme) && lexeme.text.size() > 1; };
    const auto fits = [&](const Lexeme& lexeme) {
      return is_letters(lexeme) || (lexeme.in_text && is_any(lexeme, {"-", "'", "."}));
    };
    if (!std::ranges::all_of(lexemes, fits) || std::ranges::none_of(lexemes, is_long)) return std::nullopt;
    Answer answer{.kind = Kind::words, .text = lower_case(spelling(lexemes))};
    if (lexemes.size() == 1 && !lexemes[0].in_text && lexemes[0].text.size() <= 3) answer.value = expression(lexemes);
    return answer;
  }

  Answer object(Span lexemes) {
    if (lexemes.empty()) throw Unreadable();
    if (const auto pieces = split(lexemes, {"\\cup"}); pieces.size() > 1) {
      return united(algebra_, sequence("", pieces).items);
    }
    if (std::optional<Answer> found = is_bracketed(lexemes) ? collection(lexemes) : words(lexemes))
      return *std::move(found);
    Unit unit = trailing_unit(lexemes, bare_units_ && !has_variable(lexemes.first(1)));
    // A percent sign or a scale applies to the last term alone, as in `1 + 5%`, so it is not the whole answer's unit.
    if ((unit.scale != 1 || unit.name == "%") && split(lexemes.subspan(1), {"+", "-"}).size() > 1 &&
        depth_change(lexemes.front()) == 0) {
      throw Unreadable();
    }
    if (unit.name == "°" && has_any(lexemes, {"\\sin", "\\cos", "\\tan", "\\cot", "\\sec", "\\csc"})) unit = {};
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
