#include "pipelines/config/override_value.h"

#include <algorithm>
#include <vector>

#include "engines/text/unicode/regex.h"
#include "pipelines/config/keys.h"

namespace troupe {
namespace {

/// Null, one quoted text, or a block of text.
bool is_spelt_in_yaml(const std::string& text) {
  static const Regex spelt(R"re((?s)\A(?:|~|null|Null|NULL|'(?:[^']|'')*+'|"(?:[^"\\]|\\.)*+"|[|>][-+]?\n +\S.*)\z)re");
  return spelt.search(text).has_value();
}

/// Whether `text` is a list, or a map if `maps` says so, laid out without brackets.
bool is_block_collection(const std::string& text, bool maps) try {
  const YamlValue value = parse_yaml(text);
  if (value.kind == YamlValue::Kind::list)
    return !value.items.empty() && value.items.front().kind != YamlValue::Kind::null;
  return maps && value.kind == YamlValue::Kind::map;
} catch (const YamlError&) {
  return false;
}

/// A source's key takes what the section's key of that name does.
bool is_text_of_source(const std::string& key, const std::vector<Key>& keys) {
  const std::size_t dot = key.find('.', std::string_view("data.train.").size());
  if (!key.starts_with("data.train.") || dot == std::string::npos) return false;
  const std::string own = key.substr(dot + 1);
  const auto like = std::ranges::find(keys, is_within(own, "reward") ? own : "data." + own, &Key::name);
  return like != keys.end() && like->field.takes_one_text;
}

}  // namespace

YamlValue read_override_value(const std::string& key, const std::string& text) {
  Config defaults;
  const std::vector<Key> keys = bind_keys(defaults);
  const auto known = std::ranges::find_if(keys, [&](const Key& each) { return is_within(key, each.name); });
  if (known == keys.end() || is_spelt_in_yaml(text)) return parse_yaml(text);
  if (!known->field.takes_one_text && !is_text_of_source(key, keys)) {
    const std::size_t start = text.find_first_not_of(" \n");
    const bool bracketed = start != std::string::npos && (text[start] == '[' || text[start] == '{');
    if (bracketed || is_block_collection(text, known->field.takes_names && key == known->name)) return parse_yaml(text);
  }
  return {.kind = YamlValue::Kind::scalar, .text = text};
}

}  // namespace troupe
