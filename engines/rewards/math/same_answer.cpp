#include <algorithm>
#include <set>

#include "engines/rewards/math/answer.h"

namespace troupe::math {
namespace {

using Kind = Answer::Kind;

/// A unit matters only if both have one, and 35% equals both 35 and 0.35. The answer, on the left, may leave out
/// a base but not add one.
bool same_quantity(Algebra& algebra, const Answer& left, const Answer& right) {
  const auto unit = [](const Answer& answer) { return answer.kind == Kind::quantity ? answer.text : ""; };
  if (unit(left).starts_with('_') && left.text != "_10" && left.text != unit(right)) return false;
  const bool equal = algebra.equal(*left.value, *right.value);
  if (!unit(left).empty() && !unit(right).empty()) return equal && left.text == right.text;
  const auto equals_as_share = [&](const Answer& percentage, const Answer& plain) {
    return unit(percentage).starts_with('%') &&
           algebra.equal(*percentage.value, algebra.product(*plain.value, number(100)));
  };
  return equal || equals_as_share(left, right) || equals_as_share(right, left);
}

/// If one relation is a constant multiple of the other, that constant's sign. Otherwise 0.
int multiple_sign(Algebra& algebra, const Answer& left, const Answer& right) {
  if (!left.difference || !right.difference || right.difference->numerator.empty()) return 0;
  const std::optional<mpq_class> ratio = algebra.rational(algebra.quotient(*left.difference, *right.difference));
  return ratio ? sgn(*ratio) : 0;
}

bool same_in_order(Algebra& algebra, const Answer& left, const Answer& right) {
  return std::ranges::equal(left.items, right.items,
                            [&](const Answer& one, const Answer& other) { return same_answer(algebra, one, other); });
}

bool same_in_any_order(Algebra& algebra, const Answer& left, const Answer& right) {
  if (left.items.size() != right.items.size()) return false;
  const auto is_singleton = [](const Answer& item) {
    return item.kind == Kind::set && item.items.size() == 1 && item.name.empty();
  };
  std::vector<bool> taken(right.items.size());
  return std::ranges::all_of(left.items, [&](const Answer& item) {
    for (std::size_t i = 0; i < taken.size(); ++i) {
      if (taken[i] || is_singleton(item) != is_singleton(right.items[i]) || !same_answer(algebra, item, right.items[i]))
        continue;
      taken[i] = true;
      return true;
    }
    return false;
  });
}

/// `x = 1, y = 2` is the point (1, 2), and {3} is the one solution 3.
bool same_as_set(Algebra& algebra, const Answer& left, const Answer& right) {
  const bool on_left = left.kind == Kind::set;
  const Answer& set = on_left ? left : right;
  const Answer& other = on_left ? right : left;
  if (set.items.size() == 1) return same_answer(algebra, on_left ? set.items[0] : left, on_left ? right : set.items[0]);
  const auto out_of_order = [](const Answer& one, const Answer& next) {
    return one.name.empty() || one.name >= next.name;
  };
  return other.kind == Kind::sequence && other.text == "()" &&
         std::ranges::adjacent_find(set.items, out_of_order) == set.items.end() && same_in_order(algebra, left, right);
}

/// Only their order tells which of the values in `other` belongs to which of the unknowns in `set`, unless both name
/// each unknown once.
bool needs_order(const Answer& set, const Answer& other) {
  if (!has_several_unknowns(set)) return false;
  std::set<std::string> names;
  return !std::ranges::all_of(other.items, [&](const Answer& item) {
    return item.kind == Kind::equation || item.kind == Kind::inequality ||
           (!item.name.empty() && (item.kind != Kind::quantity || names.insert(item.name).second));
  });
}

}  // namespace

bool has_several_unknowns(const Answer& set) {
  std::set<std::string> unknowns;
  for (const Answer& item : set.items) {
    if (!item.name.empty()) unknowns.insert(item.name.substr(0, item.name.find_first_of("0123456789")));
  }
  std::erase_if(unknowns, [&](const std::string& name) {
    return name.ends_with('_') && unknowns.contains(name.substr(0, name.size() - 1));
  });
  return unknowns.size() > 1;
}

bool same_answer(Algebra& algebra, const Answer& left, const Answer& right) {
  algebra.spend(2);
  const auto either = [&](Kind kind) { return left.kind == kind || right.kind == kind; };
  if (either(Kind::inequality)) {
    return left.kind == right.kind && left.text == right.text && multiple_sign(algebra, left, right) > 0;
  }
  if (either(Kind::equation) || (!left.name.empty() && !right.name.empty() && left.name != right.name)) {
    return multiple_sign(algebra, left, right) != 0;
  }
  if (left.kind == Kind::words && right.kind == Kind::words) return left.text == right.text;
  if (left.value && right.value) return same_quantity(algebra, left, right);
  if (left.kind != right.kind) return either(Kind::set) && same_as_set(algebra, left, right);
  if (left.kind == Kind::sequence) return left.text == right.text && same_in_order(algebra, left, right);
  const bool ordered = left.kind == Kind::set && (needs_order(left, right) || needs_order(right, left));
  return ordered ? same_in_order(algebra, left, right) : same_in_any_order(algebra, left, right);
}

}  // namespace troupe::math
