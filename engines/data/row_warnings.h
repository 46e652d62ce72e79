#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string_view>
#include <vector>

namespace troupe {

/// What is probably a mistake in a row that can be used all the same, with the remedy.
std::vector<std::string_view> prompt_warnings(const nlohmann::ordered_json& messages, std::string_view label);
std::vector<std::string_view> example_warnings(std::string_view text, bool learns_to_stop);

}  // namespace troupe
