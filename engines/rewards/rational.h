#pragma once

#include <stdexcept>
#include <string_view>

#include "engines/rewards/natural.h"

namespace troupe {

/// A text is not a number, or its value is undefined or too large to work out.
class NotANumber : public std::domain_error {
 public:
  NotANumber() : std::domain_error("not a number") {}
};

/// An exact fraction. Results are limited to about 2,000 digits, which bounds the work; beyond that, and on division
/// by zero, operations throw NotANumber.
class Rational {
 public:
  /// From the digits before and after the decimal point.
  explicit Rational(std::string_view whole, std::string_view decimals = "");

  /// The exponent must be whole.
  [[nodiscard]] Rational power(const Rational& exponent) const;

  /// The mixed number: this and `fraction`, neither of them negative.
  [[nodiscard]] Rational and_fraction(const Rational& fraction) const;

  Rational operator-() const;
  Rational operator*(const Rational& other) const;
  Rational operator/(const Rational& other) const;
  bool operator==(const Rational& other) const;

 private:
  Rational(bool negative, Natural numerator, Natural denominator);

  bool negative_;
  Natural numerator_;
  Natural denominator_;
};

}  // namespace troupe
