#include <algorithm>
#include <utility>

#include "engines/rewards/math/algebra.h"

// The part of Algebra that handles powers, roots, logarithms and factorials.
namespace troupe::math {
namespace {

constexpr long max_bits = 16'384;  // Larger powers stay symbols.
constexpr long max_expanded_exponent = 32;
constexpr long max_factorial = 2100;  // Contest problems often use the year.
constexpr long max_factorial_shift = 12;
constexpr unsigned long max_trial_divisor = 5000;

mpq_class half() {
  return {1, 2};
}

bool is_whole(const mpq_class& value) {
  return value.get_den() == 1;
}

bool is_odd(const mpz_class& value) {
  return mpz_odd_p(value.get_mpz_t()) != 0;
}

mpz_class rounded_down(const mpq_class& value) {
  mpz_class result;
  mpz_fdiv_q(result.get_mpz_t(), value.get_num_mpz_t(), value.get_den_mpz_t());
  return result;
}

/// The floor of a polynomial's constant term. 0 for a fraction.
mpz_class whole_part(const Value& value) {
  const auto found = value.numerator.find(Monomial());
  return found == value.numerator.end() || value.denominator != constant(1) ? mpz_class(0)
                                                                            : rounded_down(found->second);
}

bool can_write_out(const mpq_class& base, const mpz_class& exponent) {
  const std::size_t bits = mpz_sizeinbase(base.get_num_mpz_t(), 2) + mpz_sizeinbase(base.get_den_mpz_t(), 2) - 1;
  return abs(exponent) <= 1 || abs(exponent) * bits <= max_bits;
}

bool has_one_sign(const Polynomial& polynomial) {
  const int first = sgn(polynomial.begin()->second);
  return std::ranges::all_of(polynomial, [first](const auto& summand) { return sgn(summand.second) == first; });
}

Value term(const Monomial& monomial, const mpq_class& coefficient = 1) {
  Value value;
  value.numerator.emplace(monomial, coefficient);
  return value;
}

}  // namespace

/// Factorises into small primes and one remaining number, each with its multiplicity.
Algebra::Factors Algebra::factorize(const mpq_class& positive) {
  Factors factors;
  for (const long sign : {1L, -1L}) {
    mpz_class rest = sign > 0 ? positive.get_num() : positive.get_den();
    for (unsigned long divisor = 2; divisor <= max_trial_divisor && rest >= divisor * divisor;
         divisor += 1 + divisor % 2) {
      spend(1 + (mpz_size(rest.get_mpz_t()) / 32));
      if (mpz_divisible_ui_p(rest.get_mpz_t(), divisor) == 0) continue;
      const mpz_class prime = divisor;
      factors.emplace_back(prime,
                           sign * static_cast<long>(mpz_remove(rest.get_mpz_t(), rest.get_mpz_t(), prime.get_mpz_t())));
    }
    if (rest == 1) continue;
    long multiplicity = sign;
    for (const long degree : {2L, 3L, 5L, 7L}) {
      for (mpz_class base; mpz_root(base.get_mpz_t(), rest.get_mpz_t(), degree) != 0; rest = base)
        multiplicity *= degree;
    }
    factors.emplace_back(rest, multiplicity);
  }
  return factors;
}

bool Algebra::is_imaginary(const Monomial& monomial) const {
  return std::ranges::any_of(monomial, [this](const auto& factor) {
    const Meaning& meaning = atoms_[factor.first];
    return meaning.name.empty() && meaning.arguments[0].numerator == constant(-1);
  });
}

Value Algebra::whole_power(const Value& base, const mpz_class& exponent) {
  const mpz_class size = abs(exponent);
  Value result = number(1);
  for (std::size_t bit = mpz_sizeinbase(size.get_mpz_t(), 2); bit-- > 0;) {
    result = product(result, result);
    if (mpz_tstbit(size.get_mpz_t(), bit) != 0) result = product(result, base);
  }
  return exponent < 0 ? quotient(number(1), result) : result;
}

/// Does not simplify the radicand.
Value Algebra::root(const Polynomial& radicand, const mpq_class& exponent) {
  const Value base{.numerator = radicand};
  const std::optional<mpq_class> known = rational(base);
  const mpz_class whole = rounded_down(exponent);
  const bool written_out = known ? *known == -1 || can_write_out(*known, whole)
                                 : radicand.size() == 1 || abs(whole) <= max_expanded_exponent;
  Value result = written_out ? whole_power(base, whole) : symbol("^", {base, number(whole)}, known.has_value());
  if (is_whole(exponent)) return result;
  const Atom atom = intern({.arguments = {base}, .positive = known && *known > 0});
  return product(result, term({{atom, exponent - whole}}));
}

Value Algebra::number_power(const mpq_class& base, const mpq_class& exponent) {
  if (base == 0) {
    if (exponent <= 0) throw Undefined();
    return number(0);
  }
  if (is_whole(exponent) && can_write_out(base, exponent.get_num()))
    return whole_power(number(base), exponent.get_num());
  Value result = number(1);
  if (base < 0) {
    // An odd root of a negative number is the real one.
    result = is_odd(exponent.get_den()) ? number(is_odd(exponent.get_num()) ? -1 : 1) : root(constant(-1), exponent);
  }
  for (const auto& [prime, multiplicity] : factorize(abs(base))) {
    result = product(result, root(constant(prime), multiplicity * exponent));
  }
  return result;
}

Value Algebra::atom_power(Atom atom, const mpq_class& own_exponent, const mpq_class& exponent) {
  const Meaning meaning = atoms_[atom];
  if (meaning.name.empty()) return root(meaning.arguments[0].numerator, own_exponent * exponent);
  // The square root of x^2 is not x.
  const int kept = !meaning.positive && !is_odd(own_exponent.get_num()) && !is_odd(exponent.get_den()) ? 2 : 1;
  return root(term({{atom, kept}}).numerator, own_exponent * exponent / kept);
}

/// For a + b, where a and b^2 are rational, and a^2 - b^2 is a square.
std::optional<Value> Algebra::denested_square_root(const Polynomial& radicand) {
  if (radicand.size() != 2 || !radicand.begin()->first.empty()) return std::nullopt;
  const mpq_class& whole = radicand.begin()->second;
  const auto& [monomial, coefficient] = *radicand.rbegin();
  const std::optional<mpq_class> square = rational(whole_power(term(monomial, coefficient), 2));
  if (!square || *square < 0 || whole < 0 || whole * whole <= *square) return std::nullopt;
  const std::optional<mpq_class> gap = rational(number_power(whole * whole - *square, half()));
  if (!gap) return std::nullopt;
  const Value smaller = number_power((whole - *gap) / 2, half());
  return sum(number_power((whole + *gap) / 2, half()), coefficient > 0 ? smaller : negated(smaller));
}

Value Algebra::polynomial_power(const Polynomial& base, const mpq_class& exponent) {
  const auto& [monomial, coefficient] = *base.begin();
  const bool sign_comes_out = coefficient > 0 || monomial.empty() || is_odd(exponent.get_den());
  if (base.size() == 1 && (is_whole(exponent) || (sign_comes_out && !is_imaginary(monomial)))) {
    Value result = number_power(coefficient, exponent);
    for (const auto& [atom, own_exponent] : monomial)
      result = product(result, atom_power(atom, own_exponent, exponent));
    return result;
  }
  if (exponent.get_den() == 2) {
    if (const std::optional<Value> denested = denested_square_root(base)) {
      return rational_power(*denested, exponent.get_num());
    }
  }
  const mpq_class scale = abs(coefficient);
  return product(number_power(scale, exponent), root(multiply(base, constant(1 / scale)), exponent));
}

Value Algebra::rational_power(const Value& base, const mpq_class& exponent) {
  if (const std::optional<mpq_class> known = rational(base)) return number_power(*known, exponent);
  // One side is made positive, so that 1/(1 - x) and -1/(x - 1) have the same roots.
  const bool by_numerator =
      !is_odd(exponent.get_den()) && !has_one_sign(base.denominator) && has_one_sign(base.numerator);
  const Polynomial sign = constant(sgn((by_numerator ? base.numerator : base.denominator).begin()->second));
  const Value above = polynomial_power(multiply(base.numerator, sign), exponent);
  return quotient(above, polynomial_power(multiply(base.denominator, sign), exponent));
}

Value Algebra::power(const Value& base, const Value& exponent) {
  if (const std::optional<mpq_class> known = rational(exponent)) return rational_power(base, *known);
  std::vector<std::pair<Value, mpq_class>> factors;
  if (base.numerator.empty()) return symbol("^", {base, exponent});
  if (const std::optional<mpq_class> known = rational(base)) {
    if (*known < 0) factors.emplace_back(number(-1), 1);
    for (const auto& [prime, multiplicity] : factorize(abs(*known))) factors.emplace_back(number(prime), multiplicity);
  } else {
    factors.emplace_back(base, 1);
  }
  // 12^(n + 1) becomes 12 (2^n)^2 3^n.
  Value result = number(1);
  for (const auto& [monomial, coefficient] : exponent.numerator) {
    const Value unit{.numerator = term(monomial).numerator, .denominator = exponent.denominator};
    const std::optional<mpq_class> known_unit = rational(unit);
    for (const auto& [factor, multiplicity] : factors) {
      const bool positive = rational(factor).value_or(0) > 0;
      const Value raised = known_unit ? rational_power(factor, *known_unit) : symbol("^", {factor, unit}, positive);
      result = product(result, rational_power(raised, coefficient * multiplicity));
    }
  }
  return result;
}

Value Algebra::logarithm(const Value& value) {
  if (value.numerator.empty()) throw Undefined();
  const auto is_positive_term = [this](const Polynomial& polynomial) {
    const auto& [monomial, coefficient] = *polynomial.begin();
    return polynomial.size() == 1 && coefficient > 0 &&
           std::ranges::all_of(monomial, [this](const auto& factor) { return atoms_[factor.first].positive; });
  };
  if (!is_positive_term(value.numerator) || !is_positive_term(value.denominator)) return symbol("ln", {value});
  Value result;
  for (const int sign : {1, -1}) {
    const auto add = [&](const Value& factor, const mpq_class& multiplicity) {
      const Value each = equal(factor, euler()) ? number(1) : symbol("ln", {factor});
      result = sum(result, product(number(sign * multiplicity), each));
    };
    const auto& [monomial, coefficient] = *(sign > 0 ? value.numerator : value.denominator).begin();
    for (const auto& [prime, multiplicity] : factorize(coefficient)) add(number(prime), multiplicity);
    for (const auto& [atom, exponent] : monomial) {
      const Value factor = atoms_[atom].name.empty() ? atoms_[atom].arguments[0] : term({{atom, 1}});
      add(factor, exponent);
    }
  }
  return result;
}

Value Algebra::factorial(const Value& value) {
  const std::optional<mpq_class> known = rational(value);
  if (known && is_whole(*known) && *known <= max_factorial) {
    if (*known < 0) throw Undefined();
    spend(known->get_num().get_ui());
    return number(mpz_class(mpz_class::factorial(known->get_num())));
  }
  // (n + 1)! becomes (n + 1) n!, which also turns a binomial of a variable into its polynomial.
  const mpz_class shift = whole_part(value);
  if (known || shift == 0 || abs(shift) > max_factorial_shift) return symbol("!", {value});
  if (shift > 0) return product(value, factorial(sum(value, number(-1))));
  const Value next = sum(value, number(1));
  return quotient(factorial(next), next);
}

Value Algebra::floor(const Value& value) {
  if (const std::optional<mpq_class> known = rational(value)) return number(rounded_down(*known));
  const Value whole = number(whole_part(value));
  return sum(symbol("floor", {sum(value, negated(whole))}), whole);
}

Value Algebra::absolute(const Value& value) {
  const Value square = product(value, value);
  const auto imaginary = [this](const auto& summand) { return is_imaginary(summand.first); };
  if (std::ranges::any_of(value.numerator, imaginary) || std::ranges::any_of(value.denominator, imaginary)) {
    return symbol("abs", {square});
  }
  return rational_power(square, half());
}

}  // namespace troupe::math
