#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// Whether a file starts with UTF-16's byte-order mark.
bool is_utf16(std::string_view start);

/// A text file's bytes as UTF-8, without a byte-order mark; nothing if they are damaged UTF-16. Bytes in any other
/// encoding are left as they are.
std::optional<std::string> as_utf8(std::string bytes);

}  // namespace troupe
