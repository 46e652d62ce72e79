#include "engines/rewards/math/whole_answer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "engines/rewards/math/final_answer.h"
#include "engines/rewards/math/grader.h"
#include "engines/support/trim.h"

namespace troupe {

std::string whole_answer(std::string_view text) {
  std::string last(marked_answer(text));
  const std::vector<std::string> listed = several_boxes(text).listed;
  if (listed.size() < 2) return last;
  constexpr std::size_t most_restatements = 4;
  const auto restates = [&](const std::string& item) { return math::matches(item, listed.back()); };
  return listed.size() <= most_restatements && std::ranges::all_of(listed, restates)
             ? last
             : fmt::format("{}", fmt::join(listed, ", "));
}

std::string expected_answer(std::string_view label) {
  const std::string marked = whole_answer(label);
  return marked.empty() ? std::string(trimmed(label)) : marked;
}

bool has_other_answers(std::string_view label) {
  const std::vector<std::string_view> earlier = several_boxes(label).earlier;
  if (earlier.empty()) return false;
  const std::string expected = expected_answer(label);
  const auto restates = [&](std::string_view item) { return math::matches(item, expected); };
  return !std::ranges::all_of(earlier, restates) && !restates(fmt::format("{}", fmt::join(earlier, ", ")));
}

}  // namespace troupe
