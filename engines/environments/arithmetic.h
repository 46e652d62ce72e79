#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace troupe {

/// Bounds both the work and the depth of brackets.
inline constexpr std::size_t max_arithmetic_length = 500;

inline constexpr std::string_view arithmetic_characters = "0123456789.+-*/^() ";

/// Evaluates decimal numbers joined by + - * / ^ and brackets. The result may not be finite. Nullopt for other text.
std::optional<double> evaluate_arithmetic(std::string_view text);

}  // namespace troupe
