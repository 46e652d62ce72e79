#include "engines/environments/arithmetic.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace troupe {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  std::optional<double> whole() {
    const double value = sum();
    skip_spaces();
    return readable_ && rest_.empty() ? std::optional(value) : std::nullopt;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n"))); }

  bool take(char symbol) {
    skip_spaces();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  double sum() {
    for (double value = product();;) {
      if (take('+')) {
        value += product();
      } else if (take('-')) {
        value -= product();
      } else {
        return value;
      }
    }
  }

  double product() {
    for (double value = power();;) {
      if (take('*')) {
        value *= power();
      } else if (take('/')) {
        value /= power();
      } else {
        return value;
      }
    }
  }

  double power() {
    if (take('-')) return -power();
    const double base = operand();
    return take('^') ? std::pow(base, power()) : base;
  }

  double operand() {
    double value = 0.0;
    if (take('(')) {
      value = sum();
      if (!take(')')) readable_ = false;
      return value;
    }
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789."));
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc()) readable_ = false;
    rest_.remove_prefix(end - digits.data());
    return value;
  }

  std::string_view rest_;
  bool readable_ = true;
};

}  // namespace

std::optional<double> evaluate_arithmetic(std::string_view text) {
  return text.size() > max_arithmetic_length ? std::nullopt : Parser(text).whole();
}

}  // namespace troupe
