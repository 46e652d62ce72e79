#include "engines/data/row_warnings.h"

#include <algorithm>
#include <array>

namespace troupe {
namespace {

/// With one backslash, `\frac` is valid JSON for a form feed and "rac".
bool has_mangled_command(std::string_view text) {
  constexpr std::array<std::string_view, 8> remains{"\b",     "\f",     "\times", "\text{",
                                                    "\theta", "\tfrac", "\right", "\neq "};
  return std::ranges::any_of(remains, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

bool holds_mangled_command(const nlohmann::ordered_json& value) {
  if (value.is_string()) return has_mangled_command(value.get_ref<const std::string&>());
  return value.is_structured() && std::ranges::any_of(value, holds_mangled_command);
}

}  // namespace

std::vector<std::string_view> row_warnings(const Row& row) {
  std::vector<std::string_view> warnings;
  if (holds_mangled_command(row.prompt) || has_mangled_command(row.label.value_or(""))) {
    warnings.emplace_back(
        R"(a LaTeX command seems to have lost its start, as JSON reads \f, \b, \t, \r and \n as control characters; )"
        R"(write \\frac, \\boxed)");
  }
  if (row.prompt.is_array() && row.prompt.back()["role"] == "assistant") {
    warnings.emplace_back(
        "the prompt ends with an assistant message, which the model will see; remove it if it is the answer");
  }
  return warnings;
}

}  // namespace troupe
