#include "pipelines/config/changes.h"

#include <fmt/format.h>

#include <algorithm>

#include "pipelines/config/yaml.h"

namespace troupe {
namespace {

bool reads_the_same(const YamlValue& left, const YamlValue& right) {
  return left.text == right.text && std::ranges::equal(left.items, right.items, reads_the_same);
}

bool is_numeral(const YamlValue& value) {
  return !value.quoted && !value.text.empty() && value.text.find_first_not_of("0123456789.e+-") == std::string::npos;
}

void add_changes(const std::string& key, const YamlValue& before, const YamlValue& now,
                 std::vector<std::string>& changes) {
  if (reads_the_same(before, now)) return;
  if (before.kind != YamlValue::Kind::map || now.kind != YamlValue::Kind::map) {
    const bool numbers = is_numeral(before) && is_numeral(now);
    changes.push_back(numbers ? fmt::format("{} from {} to {}", key, before.text, now.text) : key);
    return;
  }
  for (std::size_t i = 0; i + 1 < now.items.size(); i += 2) {
    const std::string& name = now.items[i].text;
    const std::string inner = key.empty() ? name : fmt::format("{}.{}", key, name);
    for (std::size_t j = 0; j + 1 < before.items.size(); j += 2) {
      if (before.items[j].text == name) add_changes(inner, before.items[j + 1], now.items[i + 1], changes);
    }
  }
}

}  // namespace

std::vector<std::string> changed_settings(const std::string& before, const std::string& now) try {
  std::vector<std::string> changes;
  const YamlValue earlier = parse_yaml(before);
  if (earlier.kind == YamlValue::Kind::map) add_changes("", earlier, parse_yaml(now), changes);
  return changes;
} catch (const YamlError&) {
  return {};
}

}  // namespace troupe
