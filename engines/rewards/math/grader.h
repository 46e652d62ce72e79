#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe::math {

/// Whether an answer is mathematically equal to the label. If either cannot be parsed, their spellings are compared.
/// Throws InputError if the work exceeds its bound.
bool matches(std::string_view answer, std::string_view label);

/// Whether `answer` has words, and is not just a number with its unit.
bool is_prose(std::string_view answer);

/// Why no answer could fairly be compared with `label`.
std::optional<std::string> label_problem(std::string_view label);

}  // namespace troupe::math
