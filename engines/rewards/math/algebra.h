#pragma once

#include <gmpxx.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace troupe::math {

/// The text is not notation that the grader reads.
struct Unreadable : std::exception {};

/// A division by zero, or the like.
struct Undefined : std::exception {};

struct TooMuchWork : std::exception {};

using Atom = std::size_t;
/// Atoms to exponents: whole for a symbol, between 0 and 1 for a root.
using Monomial = std::map<Atom, mpq_class>;
using Polynomial = std::map<Monomial, mpq_class>;  ///< Monomials to coefficients, none of them zero.

Polynomial constant(const mpq_class& number);

/// An exact value. The fraction is not reduced, so only `Algebra::equal` compares two.
struct Value {
  Polynomial numerator;
  Polynomial denominator = constant(1);
};

Value number(const mpq_class& value);
Value negated(Value value);

/// Fractions of polynomials over the rationals. Their atoms are symbols (x, pi, sin x, a power too large to write out)
/// and roots, which turn back into their radicand when their exponents add up to 1. Nothing is rounded, so `equal` has
/// no false positives. Work is counted, never timed: every machine throws TooMuchWork at the same point.
class Algebra {
 public:
  /// Equal names and arguments give the same symbol.
  Value symbol(const std::string& name, const std::vector<Value>& arguments = {}, bool positive = false);

  Value sum(const Value& left, const Value& right);
  Value product(const Value& left, const Value& right);
  Value quotient(const Value& left, const Value& right);
  bool equal(const Value& left, const Value& right);
  std::optional<mpq_class> rational(const Value& value);
  /// NaN unless the value is real and made of numbers, roots, pi and e. It may refute an answer, but never proves one.
  double estimate(const Value& value);

  Value power(const Value& base, const Value& exponent);
  Value logarithm(const Value& value);
  Value factorial(const Value& value);
  Value floor(const Value& value);
  Value absolute(const Value& value);
  Value euler() { return symbol("e", {}, /*positive=*/true); }

  void spend(std::size_t work);

 private:
  struct Meaning {
    std::string name;  ///< Empty for the root of `arguments[0]`.
    std::vector<Value> arguments;
    bool positive = false;
  };
  using Factors = std::vector<std::pair<mpz_class, mpq_class>>;

  Atom intern(Meaning meaning);
  void add_term(Polynomial& polynomial, const Monomial& monomial, const mpq_class& coefficient);
  Polynomial multiply(const Polynomial& left, const Polynomial& right);
  Value fraction(const Polynomial& numerator, Polynomial denominator);

  [[nodiscard]] bool is_imaginary(const Monomial& monomial) const;
  Factors factorize(const mpq_class& positive);
  Value whole_power(const Value& base, const mpz_class& exponent);
  Value rational_power(const Value& base, const mpq_class& exponent);
  Value number_power(const mpq_class& base, const mpq_class& exponent);
  Value polynomial_power(const Polynomial& base, const mpq_class& exponent);
  Value atom_power(Atom atom, const mpq_class& own_exponent, const mpq_class& exponent);
  Value root(const Polynomial& radicand, const mpq_class& exponent);
  std::optional<Value> denested_square_root(const Polynomial& radicand);

  std::vector<Meaning> atoms_;
  std::size_t work_ = 0;
};

}  // namespace troupe::math
