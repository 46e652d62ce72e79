#pragma once

#include <string>

namespace troupe {

/// A JSON Lines file's text, converted from UTF-16 if need be and without a byte-order mark.
/// Other formats are refused by name, with InputError.
std::string read_json_lines_text(const std::string& path);

}  // namespace troupe
