#include "engines/text/json_outline.h"

#include <algorithm>

namespace troupe {

std::size_t skip_json_string(std::string_view json, std::size_t quote) {
  std::size_t at = quote + 1;
  while (at < json.size() && json[at] != '"') at += json[at] == '\\' ? 2 : 1;
  return std::min(at + 1, json.size());
}

JsonOutline outline_json(std::string_view json) {
  JsonOutline outline;
  std::size_t depth = 0;
  for (std::size_t at = 0; at < json.size();) {
    const char byte = json[at];
    at = byte == '"' ? skip_json_string(json, at) : at + 1;
    if (byte == '[' || byte == '{') outline.depth = std::max(outline.depth, ++depth);
    if ((byte == ']' || byte == '}') && depth > 0) --depth;
    if (byte == ':') ++outline.keys;
    if (byte == ':' && depth == 1) ++outline.outer_keys;
  }
  return outline;
}

}  // namespace troupe
