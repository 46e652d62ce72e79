#include "engines/data/row.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "engines/data/json_text.h"
#include "engines/data/key_names.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

using Json = Row::Json;

constexpr std::size_t max_listed_keys = 20;

const Json* member(const Json& object, std::string_view name) {
  if (const auto exact = object.find(name); exact != object.end()) return &*exact;
  const Json* found = nullptr;
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (!same_name(key, name)) continue;
    if (found != nullptr) throw InputError(fmt::format("two keys could be '{}'; spell it as one of them is", name));
    found = &value;
  }
  return found;
}

const Json* child(const Json& parent, std::string_view name) {
  if (parent.is_object()) return member(parent, name);
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
  const bool is_index = error == std::errc() && end == name.data() + name.size();
  return is_index && parent.is_array() && index < parent.size() ? &parent[index] : nullptr;
}

/// A key whose own name has dots takes precedence over a nested path.
const Json* descend(const Json& parent, std::string_view key) {
  if (const Json* whole = child(parent, key)) return whole;
  const std::size_t dot = key.find('.');
  const Json* first = dot == std::string_view::npos ? nullptr : child(parent, key.substr(0, dot));
  return first == nullptr ? nullptr : descend(*first, key.substr(dot + 1));
}

void list_keys(const Json& object, const std::string& prefix, std::vector<std::string>& keys) {
  for (const auto& [name, value] : object.items()) {
    if (keys.size() > max_listed_keys) return;
    if (value.is_object() && !value.empty()) {
      list_keys(value, prefix + name + ".", keys);
    } else {
      keys.push_back(prefix + name);
    }
  }
}

bool holds_huge_number(const Json& value) {
  if (value.is_structured()) return std::ranges::any_of(value, holds_huge_number);
  return value.is_number_float() && std::abs(value.get<double>()) >= 0x1p63;
}

}  // namespace

Row::Row(std::string_view json) : json_(json), fields_(parse_json(json)) {
  if (!fields_.is_object()) {
    throw InputError(fmt::format(R"(a JSON {}, not an object; write {{"prompt": ...}})", fields_.type_name()));
  }
  if (holds_huge_number(fields_)) exact_fields_ = parse_json_with_long_integers(json);
}

const Json* Row::find(std::string_view key) const {
  return descend(fields_, key);
}

const Json& Row::require(const std::string& key, std::string_view setting) const {
  if (const Json* value = find(key)) return *value;
  const Json* only = fields_.size() == 1 ? &fields_.front() : nullptr;
  if (only != nullptr && only->is_array() && !only->empty() && descend(only->front(), key) != nullptr) {
    throw InputError(fmt::format("the rows are wrapped in '{0}'; unwrap them, say with: jq -c '.{0}[]'", key_list()));
  }
  throw InputError(
      fmt::format("no key '{}'; add it, or set {} to one of the row's keys: {}", key, setting, key_list()));
}

std::string Row::text_of(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr || value->is_null()) return "";
  if (value->is_number_float()) return descend(parse_json_as_spelt(json_), key)->get<std::string>();
  return value->is_string() ? value->get<std::string>() : value->dump();
}

std::string Row::key_list() const {
  std::vector<std::string> keys;
  list_keys(fields_, "", keys);
  std::string listed = keys.empty() ? "none" : keys.front();
  for (std::size_t i = 1; i < std::min(keys.size(), max_listed_keys); ++i) listed += ", " + keys[i];
  return keys.size() > max_listed_keys ? listed + ", ..." : listed;
}

}  // namespace troupe
