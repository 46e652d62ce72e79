#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe::math {

/// Whether an answer means what the label does or, where either is not mathematics that can be read, is spelt as it is.
/// The work is bounded: it throws InputError rather than go on.
bool matches(std::string_view answer, std::string_view label);

/// Whether it has words, and is not a number with its unit.
bool is_prose(std::string_view answer);

/// Why no answer could fairly be compared with `label`.
std::optional<std::string> label_problem(std::string_view label);

}  // namespace troupe::math
