#include "engines/rewards/math/set_union.h"

#include <algorithm>
#include <utility>

namespace troupe::math {
namespace {

/// Extends `interval` if `other` is one of its ends, or starts where it ends with no gap.
bool absorbs(Algebra& algebra, Answer& interval, const Answer& other) {
  const auto same_place = [&](const Answer& end, const Answer& point) {
    return end.value && point.value && end.text == point.text && algebra.equal(*end.value, *point.value);
  };
  if (is_interval(other)) {
    if ((interval.text[1] == ')' && other.text[0] == '(') || !same_place(interval.items[1], other.items[0]))
      return false;
    interval.items[1] = other.items[1];
    interval.text[1] = other.text[1];
    return true;
  }
  for (const std::size_t end : {0U, 1U}) {
    if (!same_place(interval.items[end], other)) continue;
    interval.text[end] = "[]"[end];
    return true;
  }
  return false;
}

/// False if no two parts touch.
bool join_two(Algebra& algebra, std::vector<Answer>& parts) {
  for (Answer& part : parts) {
    for (auto other = parts.begin(); is_interval(part) && other != parts.end(); ++other) {
      algebra.spend(1);
      if (&*other == &part || !absorbs(algebra, part, *other)) continue;
      parts.erase(other);
      return true;
    }
  }
  return false;
}

}  // namespace

bool is_interval(const Answer& answer) {
  return answer.kind == Answer::Kind::sequence && answer.items.size() == 2 && answer.text.size() == 2;
}

std::optional<Answer> between_bounds(Algebra& algebra, Answer one, Answer other) {
  if (!is_interval(one) || !is_interval(other) || one.name.empty() || one.name != other.name) return std::nullopt;
  const Value infinity = algebra.symbol("infinity");
  const auto is_at = [&](const Answer& end, const Value& place) {
    return end.value && algebra.equal(*end.value, place);
  };
  if (!is_at(one.items[1], infinity)) std::swap(one, other);
  if (!is_at(one.items[1], infinity) || !is_at(other.items[0], negated(infinity))) return std::nullopt;
  one.items[1] = other.items[1];
  one.text[1] = other.text[1];
  return one;
}

Answer united(Algebra& algebra, std::vector<Answer> parts) {
  Answer all{.kind = Answer::Kind::set_union};
  bool finite = true;
  for (Answer& part : parts) {
    if (!part.name.empty() && !all.name.empty() && part.name != all.name) throw Unreadable();
    finite = finite && part.kind == Answer::Kind::set;
    if (!part.name.empty()) all.name = part.name;
    if (part.kind == Answer::Kind::set || part.kind == Answer::Kind::set_union) {
      std::ranges::move(part.items, std::back_inserter(all.items));
    } else {
      all.items.push_back(std::move(part));
    }
  }
  if (finite) all.kind = Answer::Kind::set;
  for (bool joined = !finite; joined;) joined = join_two(algebra, all.items);
  if (all.items.size() != 1) return all;
  all.items.front().name = all.name;
  return std::move(all.items.front());
}

}  // namespace troupe::math
