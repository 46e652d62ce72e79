#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

// Each returned view points into the function's last argument, and is empty if there is no answer.

/// What follows the last `</think>`. A think block that never closes, even one that the prompt opened, leaves nothing.
std::string_view after_thinking(std::string_view prompt, std::string_view response);

/// The content of the last `\boxed` or `\fbox`, else the line after the last `####`.
std::string_view marked_answer(std::string_view text);

/// The contents of a text's boxes.
struct Boxes {
  /// The last box, and those before it separated only by a comma, `and` or `or`. Each includes any `x =` before it.
  std::vector<std::string> listed;
  std::vector<std::string_view> earlier;
};

/// Empty unless there are several boxes.
Boxes several_boxes(std::string_view text);

/// The digits, points and commas after the first `#### ` that has any, with their sign.
std::string_view first_hashed_number(std::string_view text);

/// The last number in `text`, with its sign, and any decimals, exponent, denominator or percent sign.
std::string_view last_number(std::string_view text);

}  // namespace troupe
