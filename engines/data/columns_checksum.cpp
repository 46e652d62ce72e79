#include "engines/data/columns_checksum.h"

#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <string>
#include <string_view>

#include "engines/data/key_names.h"
#include "engines/data/raw_row.h"
#include "engines/support/json_outline.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

std::uint64_t hash_value(const Json& value) {
  if (value.is_string()) return hash_text(value.get_ref<const std::string&>());
  if (value.is_primitive()) return hash_text(value.dump());
  std::uint64_t sum = value.is_array() ? 1 : 2;
  if (value.is_array()) {
    for (const Json& item : value) sum = hash_text("item", sum) + hash_value(item);
    return sum;
  }
  for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
    if (!member.is_null()) sum += hash_text(name, hash_value(member));
  }
  return sum;
}

/// A table holds a list or an object as JSON text.
std::uint64_t hash_column(const Json& value) {
  if (!value.is_string()) return hash_value(value);
  const auto& text = value.get_ref<const std::string&>();
  if ((text.starts_with('[') || text.starts_with('{')) && outline_json(text).depth <= max_row_nesting &&
      outline_json(text).keys <= max_row_keys) {
    if (const Json held = Json::parse(text, nullptr, /*allow_exceptions=*/false); !held.is_discarded()) {
      return hash_value(held);
    }
  }
  return hash_text(text);
}

}  // namespace

std::uint64_t columns_checksum(const Json& fields) {
  std::uint64_t sum = 0;
  for (const auto& [name, value] : fields.get_ref<const Json::object_t&>()) {
    const bool blank = value.is_null() || (value.is_string() && value.get_ref<const std::string&>().empty());
    if (!blank) sum += hash_text(plain_name(name), hash_column(value));
  }
  return sum;
}

}  // namespace troupe
