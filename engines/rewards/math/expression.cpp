#include "engines/rewards/math/expression.h"

#include <algorithm>
#include <set>
#include <utility>

namespace troupe::math {
namespace {

/// A longer run of letters is a word, not a product.
constexpr std::size_t max_factors_in_run = 4;

bool is_greek(const std::string& command) {
  static const std::set<std::string> letters{"\\alpha",  "\\beta", "\\gamma", "\\delta", "\\epsilon", "\\theta",
                                             "\\lambda", "\\mu",   "\\rho",   "\\sigma", "\\tau",     "\\phi",
                                             "\\varphi", "\\psi",  "\\omega", "\\Delta", "\\Omega"};
  return letters.contains(command);
}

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
    Value value = sum();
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

  /// A number never is one: `1 2` is no product.
  [[nodiscard]] bool at_implied_factor() const {
    const std::string& text = peek().text;
    return peek().kind == Lexeme::Kind::letters || is_greek(text) || is_function(text) || text == "(" || text == "[" ||
           text == "{" || text == "\\frac" || text == "\\sqrt" || text == "\\pi" || text == "\\binom" ||
           (text == "|" && !in_bars_);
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
    if (take("!")) value = take("!") ? algebra_.symbol("!!", {value}) : algebra_.factorial(value);
    if (take("^")) value = algebra_.power(value, signed_factor());
    --depth_;
    return sign < 0 ? negated(std::move(value)) : value;
  }

  Value closed_by(std::string_view bracket) {
    const bool outer = std::exchange(in_bars_, bracket == "|");
    Value value = sum();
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
    if (take("[")) return closed_by("]");
    if (take("|")) return algebra_.absolute(closed_by("|"));
    if (take("\\pi")) return algebra_.symbol("pi", {}, /*positive=*/true);
    // It takes a sign, but no part in arithmetic.
    if (lexemes_.size() <= 2 && take("\\infty")) return algebra_.symbol("infinity");
    if (take("\\sqrt")) {
      const Value degree = take("[") ? closed_by("]") : number(2);
      return algebra_.power(nested_primary(), algebra_.quotient(number(1), degree));
    }
    const bool is_fraction = take("\\frac");
    if (!is_fraction && !take("\\binom")) throw Unreadable();
    const Value above = argument();
    const Value below = argument();
    if (is_fraction) return algebra_.quotient(above, below);
    const Value others = algebra_.factorial(algebra_.sum(above, negated(below)));
    return algebra_.quotient(algebra_.factorial(above), algebra_.product(algebra_.factorial(below), others));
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

  /// Of whole numbers alone.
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

  /// Also a mixed number: `3\frac14` or `3 1/4`.
  Value numeral() {
    const bool whole = is_whole_number(peek()) && (next_ == 0 || lexemes_[next_ - 1].text != "^");
    Value value = decimal();
    if (whole && at_plain_fraction()) return algebra_.sum(value, primary());
    if (!whole || !is_whole_number(peek()) || peek(1).text != "/" || !is_whole_number(peek(2))) return value;
    const Value above = decimal();
    ++next_;
    return algebra_.sum(value, algebra_.quotient(above, decimal()));
  }

  Value variable() {
    const std::string& name = lexemes_[next_++].text;
    if (take("_")) return algebra_.symbol(name + "_", {nested_primary()});
    if (name == "i") return algebra_.power(number(-1), number(mpq_class(1, 2)));
    return name == "e" ? algebra_.euler() : algebra_.symbol(name);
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

bool is_variable(const Lexeme& lexeme) {
  if (lexeme.kind != Lexeme::Kind::letters) return is_greek(lexeme.text);
  return lexeme.text.size() == 1 && lexeme.text != "e" && lexeme.text != "i";
}

}  // namespace troupe::math
