#include "engines/data/row_warnings.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "engines/text/regex.h"

namespace troupe {
namespace {

constexpr std::string_view mangled_command =
    R"(a LaTeX command seems to have lost its start, as JSON reads \f, \b, \t, \r and \n as control characters; )"
    R"(write \\frac, \\boxed)";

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

/// A spreadsheet writes a long number as 1.23457E+15.
bool seems_rounded(std::string_view label) {
  static const Regex scientific(R"(^-?\d\.\d{2,}[eE]\+(1[1-9]|[2-9]\d)$)");
  return label.find('+') != std::string_view::npos && scientific.search(label).has_value();
}

}  // namespace

std::vector<std::string_view> example_warnings(std::string_view text, bool learns_to_stop) {
  std::vector<std::string_view> warnings;
  if (has_mangled_command(text)) warnings.push_back(mangled_command);
  if (!learns_to_stop) {
    warnings.emplace_back(
        "no stop token is learnt, so the model will not learn to end its turn; add the token with which the chat "
        "template ends a turn to eos_token_id in the model's generation_config.json");
  }
  return warnings;
}

std::vector<std::string_view> prompt_warnings(const nlohmann::ordered_json& messages, std::string_view label) {
  std::vector<std::string_view> warnings;
  if (holds_mangled_command(messages) || has_mangled_command(label)) warnings.push_back(mangled_command);
  if (seems_rounded(label)) {
    warnings.emplace_back("the label may have lost digits to a spreadsheet or a float column; store labels as text");
  }
  if (messages.back()["role"] == "assistant") {
    warnings.emplace_back(
        "the prompt ends with an assistant message, which the model will see; remove it if it is the answer");
  }
  return warnings;
}

}  // namespace troupe
