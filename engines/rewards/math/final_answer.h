#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

// A view that is returned lies in the last argument, and is empty where there is no answer.

/// What follows the last `</think>`. A think block that never closes, even one that the prompt opened, leaves nothing.
std::string_view after_thinking(std::string_view prompt, std::string_view response);

/// The content of the last `\boxed` or `\fbox`, else the line after the last `####`.
std::string_view marked_answer(std::string_view text);

/// The contents of a text's boxes.
struct Boxes {
  /// The last, with those before it that only a comma, `and` or `or` parts from it. Each has any `x =` before its box.
  std::vector<std::string> listed;
  std::vector<std::string_view> earlier;
};

/// Empty unless there are several boxes.
Boxes several_boxes(std::string_view text);

/// The digits, points and commas after the first `#### ` that has any, with their sign.
std::string_view first_hashed_number(std::string_view text);

/// With its sign, and any decimals, exponent, denominator or percent sign.
std::string_view last_number(std::string_view text);

}  // namespace troupe
