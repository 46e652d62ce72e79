#include "engines/text/jinja/from_json.h"

#include <nlohmann/json.hpp>

#include <cstdint>
#include <utility>

namespace troupe::jinja {

Value from_json(const nlohmann::ordered_json& source, const Value& null, int depth) {
  check_depth(depth);
  if (source.is_string()) return source.get<std::string>();
  if (source.is_boolean()) return source.get<bool>();
  if (source.is_number_float()) return source.get<double>();
  if (source.is_number_unsigned() && !std::in_range<std::int64_t>(source.get<std::uint64_t>())) {
    return source.dump();  // As text, the value prints the same.
  }
  if (source.is_number()) return source.get<std::int64_t>();
  if (source.is_array()) {
    Items items;
    for (const auto& item : source) items.push_back(from_json(item, null, depth + 1));
    return items;
  }
  if (source.is_object()) {
    Entries entries;
    for (const auto& [key, item] : source.items()) entries.emplace_back(key, from_json(item, null, depth + 1));
    return entries;
  }
  return null;
}

}  // namespace troupe::jinja
