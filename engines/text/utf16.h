#pragma once

#include <optional>
#include <string>

namespace troupe {

/// A text file's bytes as UTF-8, without a byte-order mark. UTF-16 is recognised by its mark or by the zero byte in an
/// ASCII first character, and gives nothing if it is damaged. Other bytes are left as they are.
std::optional<std::string> as_utf8(std::string bytes);

}  // namespace troupe
