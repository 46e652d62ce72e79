#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engines/rewards/math/algebra.h"
#include "engines/rewards/math/lexer.h"

namespace troupe::math {

struct Answer {
  enum class Kind : std::uint8_t {
    quantity,    ///< `value`, with the unit `text`.
    words,       ///< `text`. Where its letters could be a product, that is `value`.
    sequence,    ///< A tuple, an interval or a matrix: `items`, within the brackets `text`.
    set,         ///< `items`, with braces or without.
    set_union,   ///< Of `items`.
    equation,    ///< `difference` is zero.
    inequality,  ///< `difference` is above zero, or `text` is `\le` and it may be zero.
  };

  Kind kind = Kind::quantity;
  std::optional<Value> value;
  std::string text;
  std::vector<Answer> items;
  std::string name;                 ///< The `x` of `x = 3`, `x > 3` or `x \in [0, 1]`.
  std::optional<Value> difference;  ///< The difference of the two sides, if the answer has sides.
};

/// Throws the exceptions in algebra.h. `bare_units` is the `bare_words` of `trailing_unit` in units.h.
Answer read_answer(Algebra& algebra, std::span<const Lexeme> lexemes, bool bare_units);

/// Whether a set's members are values of different unknowns, as in `x = 1, y = 2`. `x_1` and `x_2` are one unknown.
bool has_several_unknowns(const Answer& set);

bool same_answer(Algebra& algebra, const Answer& left, const Answer& right);

}  // namespace troupe::math
