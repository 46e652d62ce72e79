#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// Escapes terminal control characters as \uXXXX. Newlines and tabs stay, and JSON stays valid.
std::string printable(std::string_view text);

/// A message as any log shows it: printable, without secrets, and with every line but the first indented, so that none
/// can pass for another message.
std::string loggable(std::string_view message);

}  // namespace troupe
