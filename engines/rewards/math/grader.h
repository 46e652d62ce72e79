#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe::math {

/// Whether an answer means what the label does or, where either is not mathematics that can be read, is spelt as it is.
/// The work is bounded: it throws InputError rather than go on.
bool matches(std::string_view answer, std::string_view label);

/// Why no answer could fairly be compared with `label`.
std::optional<std::string> label_problem(std::string_view label);

}  // namespace troupe::math
