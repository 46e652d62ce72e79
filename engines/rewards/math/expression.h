#pragma once

#include <span>

#include "engines/rewards/math/algebra.h"
#include "engines/rewards/math/lexer.h"

namespace troupe::math {

inline constexpr int max_depth = 64;

/// The value of all the lexemes, with `\pm` read as `plus_minus` (1 or -1). Throws the exceptions in algebra.h.
Value read_expression(Algebra& algebra, std::span<const Lexeme> lexemes, int plus_minus);

bool is_greek(const std::string& command);
bool is_accent(const std::string& command);

/// A single letter, Latin or Greek, that is not e, i or pi.
bool is_variable(const Lexeme& lexeme);

}  // namespace troupe::math
