#pragma once

#include <cstddef>
#include <string_view>

namespace troupe {

/// The shape of a JSON text, found without parsing it, so that one beyond a limit is refused at once.
struct JsonOutline {
  std::size_t depth = 0;
  std::size_t keys = 0;        ///< In all objects, repeated ones included.
  std::size_t outer_keys = 0;  ///< In the outermost object.
};

JsonOutline outline_json(std::string_view text);

/// The position after the string that opens at `quote`, or the end of `text`.
std::size_t skip_json_string(std::string_view text, std::size_t quote);

}  // namespace troupe
