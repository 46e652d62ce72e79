#pragma once

#include <string_view>

namespace troupe {

// Each returns a view into its last argument, which is empty where there is no answer.

/// What follows the last `</think>`. A think block that never closes, even one that the prompt opened, leaves nothing.
std::string_view after_thinking(std::string_view prompt, std::string_view response);

/// The content of the last `\boxed` or `\fbox`, else the line after the last `####`.
std::string_view marked_answer(std::string_view text);

/// The digits, points and commas after the first `#### ` that has any, with their sign.
std::string_view first_hashed_number(std::string_view text);

/// With its sign, and any decimals, exponent, denominator or percent sign.
std::string_view last_number(std::string_view text);

}  // namespace troupe
