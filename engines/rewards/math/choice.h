#pragma once

#include <optional>

#include "engines/rewards/math/brackets.h"

namespace troupe::math {

/// One option of a multiple-choice question.
struct Choice {
  char letter = 0;
  Span text;            ///< Empty if the letter stands alone.
  bool hedged = false;  ///< The text names another option, or denies this one.
};

/// Reads `B`, `(B)`, `Option B`, `(B) 36`, `B) 36`, `B: 36` or `B. 36`.
std::optional<Choice> read_choice(Span lexemes);

}  // namespace troupe::math
