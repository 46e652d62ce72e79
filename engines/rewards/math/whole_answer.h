#pragma once

#include <string>
#include <string_view>

/// These compare a text's boxes with each other, and so throw InputError as `math::matches` does.
namespace troupe {

/// What a text marks as its answer: one value, or several boxes side by side, which are a list unless all are equal.
std::string whole_answer(std::string_view text);

/// A label is the answer itself, or a worked solution that marks it.
std::string expected_answer(std::string_view label);

/// A solution may box its answer twice, or a list's items and then the list, but otherwise it has several answers.
bool has_other_answers(std::string_view label);

}  // namespace troupe
