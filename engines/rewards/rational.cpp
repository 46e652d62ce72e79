#include "engines/rewards/rational.h"

#include <string>
#include <utility>

namespace troupe {
namespace {
constexpr std::size_t max_digits = 2048;
}  // namespace

Rational::Rational(bool negative, Natural numerator, Natural denominator)
    : negative_(negative && !numerator.is_zero()),
      numerator_(std::move(numerator)),
      denominator_(std::move(denominator)) {
  if (denominator_.is_zero() || numerator_.digits() > max_digits || denominator_.digits() > max_digits) {
    throw NotANumber();
  }
}

Rational::Rational(std::string_view whole, std::string_view decimals)
    : Rational(false, Natural(std::string(whole).append(decimals)), Natural("1" + std::string(decimals.size(), '0'))) {}

Rational Rational::power(const Rational& exponent) const {
  const std::optional<std::uint32_t> top = exponent.numerator_.small();
  const std::optional<std::uint32_t> bottom = exponent.denominator_.small();
  if (!top || !bottom || *top % *bottom != 0) throw NotANumber();

  Rational result("1");
  Rational square = exponent.negative_ ? result / *this : *this;
  for (std::uint32_t bits = *top / *bottom; bits != 0; bits /= 2) {
    if (bits % 2 != 0) result = result * square;
    if (bits > 1) square = square * square;
  }
  return result;
}

Rational Rational::and_fraction(const Rational& fraction) const {
  if (negative_ || fraction.negative_) throw NotANumber();
  return {false, (numerator_ * fraction.denominator_) + (fraction.numerator_ * denominator_),
          denominator_ * fraction.denominator_};
}

Rational Rational::operator-() const {
  return {!negative_, numerator_, denominator_};
}

Rational Rational::operator*(const Rational& other) const {
  return {negative_ != other.negative_, numerator_ * other.numerator_, denominator_ * other.denominator_};
}

Rational Rational::operator/(const Rational& other) const {
  return *this * Rational(other.negative_, other.denominator_, other.numerator_);
}

bool Rational::operator==(const Rational& other) const {
  return negative_ == other.negative_ && numerator_ * other.denominator_ == other.numerator_ * denominator_;
}

}  // namespace troupe
