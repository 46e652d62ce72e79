#include "engines/support/json_outline.h"

#include <algorithm>

namespace troupe {

std::size_t skip_json_string(std::string_view text, std::size_t quote) {
  std::size_t at = quote + 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

JsonOutline outline_json(std::string_view text) {
  JsonOutline outline;
  std::size_t depth = 0;
  for (std::size_t at = 0; at < text.size();) {
    const char byte = text[at];
    at = byte == '"' ? skip_json_string(text, at) : at + 1;
    if (byte == '[' || byte == '{') outline.depth = std::max(outline.depth, ++depth);
    if ((byte == ']' || byte == '}') && depth > 0) --depth;
    if (byte == ':') ++outline.keys;
    if (byte == ':' && depth == 1) ++outline.outer_keys;
  }
  return outline;
}

}  // namespace troupe
