#pragma once

#include <optional>
#include <vector>

#include "engines/rewards/math/answer.h"

namespace troupe::math {

bool is_interval(const Answer& answer);

/// The interval of `x > 1 and x < 3`. None for anything but two such bounds on one variable.
std::optional<Answer> between_bounds(Algebra& algebra, Answer one, Answer other);

/// The union of intervals, points and sets in canonical form: each point is its own part, and parts that touch merge.
Answer united(Algebra& algebra, std::vector<Answer> parts);

}  // namespace troupe::math
