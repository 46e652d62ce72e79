#include "engines/rewards/math/expression.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engines/rewards/math/brackets.h"

namespace troupe::math {
namespace {

/// A longer run of letters is a word, not a product.
constexpr std::size_t max_factors_in_run = 4;

bool is_whole_number(const Lexeme& lexeme) {
  return lexeme.kind == Lexeme::Kind::number && lexeme.text.find_first_of(".e") == std::string::npos;
}

mpz_class whole_number(const std::string& digits) {
  return mpz_class(digits.starts_with('+') ? digits.substr(1) : digits, 10);
}

/// Recursive descent, evaluating as it goes.
class ExpressionReader {
 public:
  ExpressionReader(Algebra& algebra, std::span<const Lexeme> lexemes, int plus_minus)
      : algebra_(algebra), plus_minus_(plus_minus) {
    for (const Lexeme& lexeme : lexemes) {
      if (lexeme.kind != Lexeme::Kind::letters) {
        lexemes_.push_back(lexeme);
      } else if (lexeme.text.size() > (lexeme.in_text ? 1 : max_factors_in_run)) {
        throw Unreadable();
      } else {
        for (const char letter : lexeme.text) lexemes_.push_back({.kind = Lexeme::Kind::letters, .text = {letter}});
      }
    }
  }

  Value read() {
    Value value = sum_or_choice();
    if (next_ != lexemes_.size()) throw Unreadable();
    return value;
  }

 private:
  [[nodiscard]] const Lexeme& peek(std::size_t ahead = 0) const {
    static const Lexeme end;
    return next_ + ahead < lexemes_.size() ? lexemes_[next_ + ahead] : end;
  }

  bool take(std::string_view mark) {
    if (peek().text != mark) return false;
    ++next_;
    return true;
  }

  /// 0 if there is none.
  int take_sign() {
    if (take("+")) return 1;
    if (take("-")) return -1;
    if (take("\\pm")) return plus_minus_;
    return take("\\mp") ? -plus_minus_ : 0;
  }

  Value sum() {
    Value value = product();
    while (const int sign = take_sign()) value = algebra_.sum(value, sign > 0 ? product() : negated(product()));
    return value;
  }

  Value sum_or_choice() {
    const Value value = sum();
    return take("\\choose") ? binomial(value, sum()) : value;
  }

  Value binomial(const Value& above, const Value& below) {
    const Value others = algebra_.factorial(algebra_.sum(above, negated(below)));
    return algebra_.quotient(algebra_.factorial(above), algebra_.product(algebra_.factorial(below), others));
  }

  /// Square brackets that group nothing, as in `[n/2]`, are the older sign for a floor.
  [[nodiscard]] bool at_square_floor() const {
    const Span bracket = peek().text == "[" ? first_bracket(Span(lexemes_).subspan(next_)) : Span();
    return !bracket.empty() && std::ranges::any_of(bracket, is_variable) && !has_any(bracket, {"("}) &&
           split(inside_of(bracket), {"+", "-"}).size() == 1 && peek(bracket.size()).text != "^";
  }

  /// The 2 of `n2^n` or `(n-1)2^3`. In `1 2^3` it is a mistake, and in `v2^2` or `x1^n` an index.
  [[nodiscard]] bool at_implied_base() const {
    const Lexeme& last = lexemes_[next_ - 1];
    if (peek(1).text != "^" || last.kind == Lexeme::Kind::number || peek().text == "0" || peek().text == "1")
      return false;
    if (last.text == ")" || last.text == "}") return true;
    const Span exponent = peek(2).text == "{" ? first_bracket(Span(lexemes_).subspan(next_ + 2)) : Span(&peek(2), 1);
    return std::ranges::any_of(exponent, is_variable);
  }

  /// Whether an implicit multiplication follows.
  [[nodiscard]] bool at_implied_factor() const {
    if (peek().kind == Lexeme::Kind::number) return at_implied_base();
    const std::string& text = peek().text;
    return peek().kind == Lexeme::Kind::letters || is_greek(text) || is_function(text) || text == "(" || text == "[" ||
           text == "{" || text == "\\frac" || text == "\\sqrt" || text == "\\pi" || text == "\\binom" ||
           text == "\\lfloor" || text == "\\lceil" || is_accent(text) || (text == "|" && !in_bars_);
  }

  Value product() {
    Value value = signed_factor();
    while (true) {
      if (take("/")) {
        value = algebra_.quotient(value, signed_factor());
      } else if (take("*") || at_implied_factor()) {
        value = algebra_.product(value, signed_factor());
      } else {
        return value;
      }
    }
  }

  Value signed_factor() {
    if (++depth_ > max_depth) throw TooMuchWork();
    const int sign = take_sign();
    Value value = primary();
    if (take("°")) value = algebra_.product(value, algebra_.symbol("°"));
    if (take("!")) value = take("!") ? algebra_.symbol("!!", {value}) : algebra_.factorial(value);
    if (take("^")) value = algebra_.power(value, signed_factor());
    --depth_;
    return sign < 0 ? negated(std::move(value)) : value;
  }

  Value closed_by(std::string_view bracket) {
    const bool outer = std::exchange(in_bars_, bracket == "|");
    Value value = sum_or_choice();
    in_bars_ = outer;
    if (!take(bracket)) throw Unreadable();
    return value;
  }

  Value primary() {
    algebra_.spend(1);
    if (peek().kind == Lexeme::Kind::number) return numeral();
    if (peek().kind == Lexeme::Kind::letters || is_greek(peek().text)) return variable();
    if (is_function(peek().text)) return function();
    if (take("{")) return closed_by("}");
    if (take("(")) return closed_by(")");
    if (const bool floor = at_square_floor(); take("[")) return floor ? algebra_.floor(closed_by("]")) : closed_by("]");
    if (take("\\lfloor")) return algebra_.floor(closed_by("\\rfloor"));
    if (take("\\lceil")) return negated(algebra_.floor(negated(closed_by("\\rceil"))));
    if (is_accent(peek().text)) return accented();
    if (take("|")) return algebra_.absolute(closed_by("|"));
    if (take("\\pi")) return algebra_.symbol("pi", {}, /*positive=*/true);
    // Infinity may have a sign, but takes no part in arithmetic.
    if (lexemes_.size() <= 2 && take("\\infty")) return algebra_.symbol("infinity");
    if (take("\\sqrt")) {
      const Value degree = take("[") ? closed_by("]") : number(2);
      return algebra_.power(nested_primary(), algebra_.quotient(number(1), degree));
    }
    if (at_derivative()) return derivative();
    const bool is_fraction = take("\\frac");
    if (!is_fraction && !take("\\binom")) throw Unreadable();
    const Value above = argument();
    const Value below = argument();
    return is_fraction ? algebra_.quotient(above, below) : binomial(above, below);
  }

  /// `\frac{dy}{dx}`, whose d does not cancel.
  [[nodiscard]] bool at_derivative() const {
    const auto is_differential = [&](std::size_t at) {
      return peek(at).text == "{" && peek(at + 1).text == "d" && is_variable(peek(at + 2)) && peek(at + 3).text == "}";
    };
    return peek().text == "\\frac" && is_differential(1) && is_differential(5);
  }

  Value derivative() {
    const std::string name = "d" + peek(3).text + "/d" + peek(7).text;
    next_ += 9;
    return algebra_.symbol(name);
  }

  Value nested_primary() {
    if (++depth_ > max_depth) throw TooMuchWork();
    Value value = peek().kind == Lexeme::Kind::number ? decimal() : primary();
    --depth_;
    return value;
  }

  /// Without braces, a command takes one digit: `\frac12`.
  Value argument() {
    if (!is_whole_number(peek()) || peek().text.size() == 1) return nested_primary();
    std::string& digits = lexemes_[next_].text;
    const int digit = digits.front() - '0';
    digits.erase(0, 1);
    return number(digit);
  }

  Value power_of_ten(const mpz_class& exponent) { return algebra_.power(number(10), number(exponent)); }

  Value decimal() {
    const std::string text = lexemes_[next_++].text;
    const std::size_t e = text.find('e');
    std::string digits = text.substr(0, e);
    mpz_class exponent = e == std::string::npos ? mpz_class(0) : whole_number(text.substr(e + 1));
    const std::size_t point = digits.find('.');
    if (point != std::string::npos) exponent -= digits.erase(point, 1).size() - point;
    Value value = number(whole_number(digits));
    if (point != std::string::npos && take("\\overline")) {
      const bool braced = take("{");
      if (!is_whole_number(peek())) throw Unreadable();
      const std::string& period = lexemes_[next_++].text;
      if (braced && !take("}")) throw Unreadable();
      const Value nines = number(whole_number(std::string(period.size(), '9')));
      value = algebra_.sum(value, algebra_.quotient(number(whole_number(period)), nines));
    }
    return exponent == 0 ? value : algebra_.product(value, power_of_ten(exponent));
  }

  /// Whether a fraction of two whole numbers follows.
  [[nodiscard]] bool at_plain_fraction() const {
    if (peek().text != "\\frac") return false;
    if (is_whole_number(peek(1)) && peek(1).text.size() > 1) return true;
    std::size_t ahead = 1;
    for (int part = 0; part < 2; ++part) {
      const bool braced = peek(ahead).text == "{" && peek(ahead + 2).text == "}";
      if (!is_whole_number(peek(ahead + (braced ? 1 : 0)))) return false;
      ahead += braced ? 3 : 1;
    }
    return true;
  }

  /// Reads a number, including a mixed number such as `3\frac14` or `3 1/4`.
  Value numeral() {
    const bool whole = is_whole_number(peek()) && (next_ == 0 || lexemes_[next_ - 1].text != "^");
    Value value = decimal();
    if (whole && at_plain_fraction()) return algebra_.sum(value, primary());
    if (!whole || !is_whole_number(peek()) || peek(1).text != "/" || !is_whole_number(peek(2))) return value;
    const Value above = decimal();
    ++next_;
    return algebra_.sum(value, algebra_.quotient(above, decimal()));
  }

  /// Reads an accent on a single letter only: `\vec{AB}` is not `\vec{BA}`, and `\overline{3}` is a repeating decimal.
  Value accented() {
    const std::string& accent = lexemes_[next_++].text;
    const bool braced = take("{");
    if (peek().kind != Lexeme::Kind::letters && !is_greek(peek().text)) throw Unreadable();
    const std::string name = accent + " " + lexemes_[next_++].text;
    if (braced && !take("}")) throw Unreadable();
    return take("_") ? algebra_.symbol(name + "_", {nested_primary()}) : algebra_.symbol(name);
  }

  Value variable() {
    std::string name = lexemes_[next_++].text;
    while (take("'")) name += '\'';
    if (take("_")) return algebra_.symbol(name + "_", {subscript()});
    if (name == "i") return algebra_.power(number(-1), number(mpq_class(1, 2)));
    if (name == "e") return algebra_.euler();
    // `f(x + 1)`, `g(2)`, `F(b)`, `\phi(n)` and `y(0)` are not products, though `a(b)` and `mg(h + x)` are.
    const bool function_letter = name == "g" || name.front() < 'a' || peek(1).text == "0";
    const bool always_function = name == "f" || name == "\\zeta" || name.ends_with('\'');
    const bool applied = peek().text == "(" && (always_function || (function_letter && peek(2).text == ")"));
    return applied ? algebra_.symbol(name + "()", {nested_primary()}) : algebra_.symbol(name);
  }

  /// Adjacent letters, as in `a_{ij}`, are ordered indices and not a product.
  Value subscript() {
    const Span group = peek().text == "{" ? first_bracket(Span(lexemes_).subspan(next_)) : Span();
    const auto is_letter = [](const Lexeme& lexeme) { return lexeme.kind == Lexeme::Kind::letters; };
    if (group.size() < 4 || !std::ranges::all_of(inside_of(group), is_letter)) return nested_primary();
    next_ += group.size();
    return algebra_.symbol(spelling(group));
  }

  Value function() {
    const std::string& name = lexemes_[next_++].text;
    const Value base = name == "\\log" && take("_") ? argument() : number(10);
    const Value exponent = take("^") ? argument() : number(1);
    if (algebra_.equal(exponent, number(-1))) throw Unreadable();  // The inverse, or the reciprocal?
    if (peek().text == "(" || peek().text == "{") {
      return algebra_.power(apply(name, nested_primary(), base), exponent);
    }
    Value operand = signed_factor();
    while (is_variable(peek()) || peek().text == "\\pi") operand = algebra_.product(operand, signed_factor());
    return algebra_.power(apply(name, operand, base), exponent);
  }

  Value apply(const std::string& name, const Value& operand, const Value& base) {
    if (name == "\\exp") return algebra_.power(algebra_.euler(), operand);
    if (name == "\\ln") return algebra_.logarithm(operand);
    if (name == "\\log") return algebra_.quotient(algebra_.logarithm(operand), algebra_.logarithm(base));
    const auto of = [&](const std::string& other) { return algebra_.symbol(other, {operand}); };
    if (name == "\\tan") return algebra_.quotient(of("\\sin"), of("\\cos"));
    if (name == "\\cot") return algebra_.quotient(of("\\cos"), of("\\sin"));
    if (name == "\\sec") return algebra_.quotient(number(1), of("\\cos"));
    return name == "\\csc" ? algebra_.quotient(number(1), of("\\sin")) : of(name);
  }

  Algebra& algebra_;
  int plus_minus_;
  Lexemes lexemes_;
  std::size_t next_ = 0;
  int depth_ = 0;
  bool in_bars_ = false;
};

}  // namespace

Value read_expression(Algebra& algebra, std::span<const Lexeme> lexemes, int plus_minus) {
  return ExpressionReader(algebra, lexemes, plus_minus).read();
}

bool is_greek(const std::string& command) {
  static const std::set<std::string> letters{
      "\\alpha",  "\\beta",   "\\gamma", "\\delta", "\\epsilon", "\\varepsilon", "\\zeta",  "\\eta", "\\theta",
      "\\kappa",  "\\lambda", "\\mu",    "\\nu",    "\\xi",      "\\rho",        "\\sigma", "\\tau", "\\phi",
      "\\varphi", "\\chi",    "\\psi",   "\\omega", "\\Delta",   "\\Phi",        "\\Omega", "\\ell", "\\hbar"};
  return letters.contains(command);
}

bool is_accent(const std::string& command) {
  static const std::set<std::string> accents{"\\dot", "\\ddot", "\\vec", "\\hat", "\\tilde", "\\overline"};
  return accents.contains(command);
}

bool is_variable(const Lexeme& lexeme) {
  if (lexeme.kind != Lexeme::Kind::letters) return is_greek(lexeme.text);
  return lexeme.text.size() == 1 && lexeme.text != "e" && lexeme.text != "i";
}

}  // namespace troupe::math
