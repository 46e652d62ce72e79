#pragma once

#include <span>
#include <string>

#include "engines/rewards/math/lexer.h"

namespace troupe::math {

/// What follows a number without being part of it.
struct Unit {
  std::size_t lexemes = 0;  ///< 0 if there is none.
  std::string name;         ///< In one spelling: `%`, `°`, `cm^2`, `apple`, or `_2` for a base.
  long scale = 1;           ///< Of a word such as "million".
};

/// The unit at the end of a quantity. Letters outside `\text{}` can be one only if `bare_words`. Words that change the
/// meaning ("or more", "squared") throw Unreadable.
Unit trailing_unit(std::span<const Lexeme> quantity, bool bare_words);

}  // namespace troupe::math
