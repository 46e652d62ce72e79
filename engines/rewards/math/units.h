#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engines/rewards/math/lexer.h"

namespace troupe::math {

/// What follows a number without being part of it.
struct Unit {
  std::size_t lexemes = 0;  ///< 0 if there is none.
  std::string name;         ///< In one spelling: `%`, `°`, `cm^2`, `apple`, or `_2` for a base.
  long scale = 1;           ///< The multiplier of a word such as "million".
};

/// The unit at the end of a quantity. Letters outside `\text{}` can be one only if `bare_words`. Words that change the
/// meaning ("or more", "squared") throw Unreadable.
Unit trailing_unit(std::span<const Lexeme> quantity, bool bare_words);

/// Whether both texts name currency units and share none, as `5 cents` and `\$5` do. Takes text because the lexer drops
/// currency signs.
bool in_other_money(std::string_view one, std::string_view other);

}  // namespace troupe::math
