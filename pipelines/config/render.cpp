#include "pipelines/config/render.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "pipelines/config/keys.h"
#include "pipelines/config/rules.h"

namespace troupe {
namespace {

std::string section_of(const std::string& key) {
  return key.substr(0, key.find('.'));
}

/// Opens the maps that `key` is inside and `previous` was not.
std::string open_maps(const std::string& key, const std::string& previous, std::string& indent) {
  std::string lines;
  indent.clear();
  for (std::size_t begin = 0, dot = key.find('.'); dot != std::string::npos; dot = key.find('.', begin)) {
    if (!is_within(previous, key.substr(0, dot))) lines += indent + key.substr(begin, dot - begin) + ":\n";
    indent += "  ";
    begin = dot + 1;
  }
  return lines;
}

std::string flow_yaml(const YamlValue& value) {
  if (value.kind == YamlValue::Kind::null) return "null";
  if (value.kind == YamlValue::Kind::scalar) return value.quoted ? yaml_string(value.text) : value.text;
  const bool is_map = value.kind == YamlValue::Kind::map;
  std::string items;
  for (std::size_t i = 0; i < value.items.size(); ++i) {
    if (i > 0) items += is_map && i % 2 == 1 ? ": " : ", ";
    items += flow_yaml(value.items[i]);
  }
  return is_map ? "{" + items + "}" : "[" + items + "]";
}

/// Those members of the map at `name` that the command line has set. The others still follow the config file.
std::string overridden_members(const std::string& name, const YamlValue& map, const Config& config) {
  std::string lines;
  for (std::size_t i = 0; map.kind == YamlValue::Kind::map && i < map.items.size(); i += 2) {
    const std::string member = name + "." + map.items[i].text;
    if (std::ranges::none_of(config.overridden, [&](const std::string& given) { return is_within(given, member); }))
      continue;
    lines += fmt::format("{}: {}\n", yaml_string(member), flow_yaml(map.items[i + 1]));
  }
  return lines;
}

/// The sources, and their rewards, that the command line has set to null.
std::string removed_sources(const Config& config) {
  std::string lines;
  for (const std::string& given : config.overridden) {
    const auto dots = std::ranges::count(given, '.');
    if (dots < 2 || !(is_within(given, "data.train") || is_within(given, "data.eval"))) continue;
    const std::string within = name_within(given);
    const auto source = config.train_data.find(within.substr(0, within.find('.')));
    bool is_gone = source == config.train_data.end()
                       ? dots == 2
                       : within == source->first + ".reward" && !source->second.has_reward();
    if (is_within(given, "data.eval")) is_gone = !config.eval_data.contains(within);
    if (is_gone) lines += yaml_string(given) + ": null\n";
  }
  return lines;
}

std::string overridden_source_keys(const Key& key, const Config& config) {
  const YamlValue sources = parse_yaml(key.field.write());
  std::string lines;
  for (std::size_t i = 0; sources.kind == YamlValue::Kind::map && i < sources.items.size(); i += 2) {
    lines += overridden_members(key.name + "." + sources.items[i].text, sources.items[i + 1], config);
  }
  return lines;
}

}  // namespace

std::string render_overrides(Config config) {
  std::string yaml = "# What the command line has set. --resume keeps each until it is given again, or removed here.\n";
  yaml += removed_sources(config);
  for (const Key& key : bind_keys(config)) {
    if (key.name == "run.dir" || (key.name == "run.steps" && config.epochs && has_rollouts(config.kind))) continue;
    if (config.overridden.contains(key.name)) {
      yaml += fmt::format("{}: {}\n", key.name, key.field.write());
    } else if (key.name == "data.train") {
      yaml += overridden_source_keys(key, config);
    } else if (key.field.takes_names) {
      yaml += overridden_members(key.name, parse_yaml(key.field.write()), config);
    }
  }
  return yaml;
}

std::vector<RenderedSetting> rendered_settings(const std::string& yaml) {
  std::vector<RenderedSetting> settings;
  std::vector<std::string> names;
  std::istringstream lines(yaml);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t indent = line.find_first_not_of(' ');
    const std::size_t colon = line.find(':');
    if (colon == std::string::npos || line.starts_with('#')) continue;
    const bool unused = line.compare(indent, 2, "# ") == 0;
    const std::size_t name = indent + (unused ? 2 : 0);
    names.resize(indent / 2);
    names.push_back(line.substr(name, colon - name));
    if (colon + 2 >= line.size()) continue;
    settings.push_back(
        {.key = fmt::format("{}", fmt::join(names, ".")), .value = line.substr(colon + 2), .unused = unused});
  }
  return settings;
}

std::string render_config(Config config) {
  std::string yaml =
      "# Resolved by Troupe " TROUPE_VERSION ". Keys that are commented out have no effect in this run.\n";
  std::string previous;
  std::string indent;
  for (const Key& key : bind_keys(config)) {
    yaml += open_maps(key.name, previous, indent);
    const bool unused = !config.places.contains(key.name) && why_unused(key.name, config);
    yaml += fmt::format("{}{}{}: {}\n", indent, unused ? "# " : "", key.name.substr(key.name.rfind('.') + 1),
                        key.field.write());
    previous = key.name;
  }
  return yaml;
}

std::string render_key_tables() {
  Config defaults;
  std::string tables;
  std::string section;
  for (const Key& key : bind_keys(defaults)) {
    if (section_of(key.name) != section) {
      section = section_of(key.name);
      tables += "\n### " + section + "\n\n| Key | Takes | Default | Meaning |\n| --- | --- | --- | --- |\n";
    }
    const std::string initial = is_required(key.name, Purpose::train) ? "required" : "`" + key.field.write() + "`";
    tables += fmt::format("| `{}` | {} | {} | {} |\n", key.name, key.field.accepts, initial, key.help);
  }
  return tables;
}

}  // namespace troupe
