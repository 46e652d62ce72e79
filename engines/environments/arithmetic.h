#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace troupe {

/// It bounds the work and the depth of brackets.
inline constexpr std::size_t max_arithmetic_length = 500;

inline constexpr std::string_view arithmetic_characters = "0123456789.+-*/^() ";

/// The value of decimal numbers joined by + - * / ^ and brackets, which may not be finite. Nothing for any other text.
std::optional<double> evaluate_arithmetic(std::string_view text);

}  // namespace troupe
