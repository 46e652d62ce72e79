#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace troupe {

/// Bytes that are not UTF-8 pass unchanged, for `parse_json` to report.
void append_json_string(std::string& json, std::string_view text);

/// Parses within the limits on a row. NaN and Infinity, which Python writes, are null. Throws InputError.
nlohmann::ordered_json parse_json(std::string_view json);

/// The same, with each number kept as a string of its original digits.
nlohmann::ordered_json parse_json_as_spelt(std::string_view json);

/// The same, with only the integers beyond 64 bits as strings.
nlohmann::ordered_json parse_json_with_long_integers(std::string_view json);

}  // namespace troupe
