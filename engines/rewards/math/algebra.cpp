#include "engines/rewards/math/algebra.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

namespace troupe::math {
namespace {

/// A unit of work is about a tenth of a microsecond.
constexpr std::size_t max_work = 200'000;

std::size_t cost(const mpq_class& value) {
  const std::size_t limbs = mpz_size(value.get_num_mpz_t()) + mpz_size(value.get_den_mpz_t());
  return 1 + limbs + (limbs * limbs / 64);
}

std::size_t cost(const Monomial& monomial) {
  std::size_t total = 0;
  for (const auto& [atom, exponent] : monomial) total += cost(exponent);
  return total;
}

}  // namespace

Polynomial constant(const mpq_class& number) {
  Polynomial polynomial;
  if (number != 0) polynomial.emplace(Monomial(), number);
  return polynomial;
}

Value number(const mpq_class& value) {
  return {.numerator = constant(value)};
}

Value negated(Value value) {
  for (auto& [monomial, coefficient] : value.numerator) coefficient = -coefficient;
  return value;
}

void Algebra::spend(std::size_t work) {
  work_ += work;
  if (work_ > max_work) throw TooMuchWork();
}

Atom Algebra::intern(Meaning meaning) {
  const auto same = [this](const Value& left, const Value& right) { return equal(left, right); };
  for (Atom atom = 0; atom < atoms_.size(); ++atom) {
    spend(1);
    if (atoms_[atom].name == meaning.name && std::ranges::equal(atoms_[atom].arguments, meaning.arguments, same)) {
      return atom;
    }
  }
  atoms_.push_back(std::move(meaning));
  return atoms_.size() - 1;
}

Value Algebra::symbol(const std::string& name, const std::vector<Value>& arguments, bool positive) {
  Value value;
  value.numerator.emplace(Monomial{{intern({name, arguments, positive}), 1}}, 1);
  return value;
}

void Algebra::add_term(Polynomial& polynomial, const Monomial& monomial, const mpq_class& coefficient) {
  mpq_class& total = polynomial[monomial];
  spend(cost(monomial) + cost(total) + cost(coefficient));
  total += coefficient;
  if (total == 0) polynomial.erase(monomial);
}

Polynomial Algebra::multiply(const Polynomial& left, const Polynomial& right) {
  Polynomial result;
  for (const auto& [first, first_coefficient] : left) {
    for (const auto& [second, second_coefficient] : right) {
      Monomial merged = first;
      std::vector<Atom> completed_roots;
      for (const auto& [atom, exponent] : second) {
        mpq_class& total = merged[atom];
        total += exponent;
        if (!atoms_[atom].name.empty() || total < 1) continue;
        completed_roots.push_back(atom);
        total -= 1;
        if (total == 0) merged.erase(atom);
      }
      Polynomial terms;
      terms.emplace(std::move(merged), first_coefficient * second_coefficient);
      for (const Atom atom : completed_roots) terms = multiply(terms, atoms_[atom].arguments[0].numerator);
      spend(cost(first) + cost(second) + cost(first_coefficient) + cost(second_coefficient));
      for (const auto& [monomial, coefficient] : terms) add_term(result, monomial, coefficient);
    }
  }
  return result;
}

Value Algebra::fraction(const Polynomial& numerator, Polynomial denominator) {
  if (denominator.empty()) throw Undefined();
  if (denominator.size() > 1 || !denominator.begin()->first.empty()) return {numerator, std::move(denominator)};
  return {.numerator = multiply(numerator, constant(1 / denominator.begin()->second))};
}

Value Algebra::sum(const Value& left, const Value& right) {
  const bool common = left.denominator == right.denominator;
  Value result = left;
  spend(left.numerator.size() + left.denominator.size());
  if (!common) result = {multiply(left.numerator, right.denominator), multiply(left.denominator, right.denominator)};
  for (const auto& [monomial, coefficient] : common ? right.numerator : multiply(right.numerator, left.denominator)) {
    add_term(result.numerator, monomial, coefficient);
  }
  return result;
}

Value Algebra::product(const Value& left, const Value& right) {
  return fraction(multiply(left.numerator, right.numerator), multiply(left.denominator, right.denominator));
}

Value Algebra::quotient(const Value& left, const Value& right) {
  return product(left, {.numerator = right.denominator, .denominator = right.numerator});
}

bool Algebra::equal(const Value& left, const Value& right) {
  if (left.denominator == right.denominator) return left.numerator == right.numerator;
  return multiply(left.numerator, right.denominator) == multiply(right.numerator, left.denominator);
}

std::optional<mpq_class> Algebra::rational(const Value& value) {
  if (value.numerator.empty()) return mpq_class(0);
  if (value.numerator.size() != value.denominator.size()) return std::nullopt;
  mpq_class ratio = value.numerator.begin()->second / value.denominator.begin()->second;
  if (multiply(value.denominator, constant(ratio)) != value.numerator) return std::nullopt;
  return ratio;
}

double Algebra::estimate(const Value& value) {
  const auto of_atom = [&](const Meaning& atom) {
    if (atom.name.empty()) return estimate(atom.arguments[0]);
    if (atom.name == "pi") return std::numbers::pi;
    return atom.name == "e" ? std::numbers::e : std::numeric_limits<double>::quiet_NaN();
  };
  const auto of_sum = [&](const Polynomial& polynomial) {
    double total = 0;
    for (const auto& [monomial, coefficient] : polynomial) {
      spend(cost(monomial) + cost(coefficient));
      double term = coefficient.get_d();
      for (const auto& [atom, exponent] : monomial) term *= std::pow(of_atom(atoms_[atom]), exponent.get_d());
      total += term;
    }
    return total;
  };
  return of_sum(value.numerator) / of_sum(value.denominator);
}

}  // namespace troupe::math
