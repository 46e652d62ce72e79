#include "pipelines/config/yaml_json.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cstdint>

#include "engines/text/unicode/regex.h"

namespace troupe {
namespace {

[[noreturn]] void refuse_number(const std::string& text, const std::string& problem) {
  throw InputError(text + " " + problem + "; write a plain number, or put it in quotes as text");
}

/// `base` is empty for a real number.
nlohmann::ordered_json number_from(const std::string& text, std::optional<int> base) {
  std::string digits = text;
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  if (base && *base != 10) digits.erase(digits.find('0'), 2);
  const char* end = digits.data() + digits.size();
  std::int64_t whole = 0;
  double real = 0;
  const auto read =
      base ? std::from_chars(digits.data(), end, whole, *base) : std::from_chars(digits.data(), end, real);
  if (read.ec != std::errc()) refuse_number(text, "is out of range");
  return base ? nlohmann::ordered_json(whole) : nlohmann::ordered_json(real);
}

nlohmann::ordered_json plain_scalar(const std::string& text) {
  static const Regex number(R"((?x) \A [-+]? (?: (0[0-9_]+) | (\.(?i:inf|nan)) | (0x[0-9a-fA-F_]+) | (0o[0-7_]+)
      | (0b[01_]+) | ([0-9][0-9_]*) | (?:[0-9][0-9_]*\.?[0-9_]* | \.[0-9][0-9_]*) (?:[eE][-+]?[0-9]+)? ) \z)");
  if (const std::optional<bool> flag = yaml_flag(text)) return *flag;
  const std::optional<RegexMatch> match = number.search(text);
  if (!match) return text;
  if (match->groups[1]) refuse_number(text, "is octal in YAML 1.1 and decimal in 1.2");
  if (match->groups[2]) refuse_number(text, "is not finite");
  for (const auto& [group, base] : {std::pair{3, 16}, {4, 8}, {5, 2}, {6, 10}}) {
    if (match->groups[group]) return number_from(text, base);
  }
  return number_from(text, std::nullopt);
}

}  // namespace

nlohmann::ordered_json yaml_to_json(const YamlValue& value) {
  if (value.kind == YamlValue::Kind::null) return nullptr;
  if (value.kind == YamlValue::Kind::scalar) {
    return value.quoted ? nlohmann::ordered_json(value.text) : plain_scalar(value.text);
  }
  if (value.kind == YamlValue::Kind::list) {
    auto list = nlohmann::ordered_json::array();
    for (const YamlValue& item : value.items) list.push_back(yaml_to_json(item));
    return list;
  }
  auto map = nlohmann::ordered_json::object();
  for (std::size_t i = 0; i < value.items.size(); i += 2) {
    const YamlValue& key = value.items[i];
    if (key.kind != YamlValue::Kind::scalar) throw InputError("a key must be a name; write `name: value`");
    if (map.contains(key.text)) throw InputError(key.text + ": is given twice; keep one");
    map[key.text] = yaml_to_json(value.items[i + 1]);
  }
  return map;
}

}  // namespace troupe
