#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// Byte-level vocabularies spell each byte as a printable character, such as "Ġ" for a space. Returns the bytes, or
/// nothing if `spelling` has a character outside that alphabet.
std::optional<std::string> bytes_from_spelling(std::string_view spelling);

std::string spell_bytes(std::string_view bytes);

}  // namespace troupe
