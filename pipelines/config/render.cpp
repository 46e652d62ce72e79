#include "pipelines/config/render.h"

#include <fmt/format.h>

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

}  // namespace

std::string render_config(Config config) {
  std::string yaml =
      "# Resolved by Troupe " TROUPE_VERSION ". Keys that are commented out have no effect in this run.\n";
  std::string previous;
  std::string indent;
  for (const Key& key : bind_keys(config)) {
    yaml += open_maps(key.name, previous, indent);
    const bool idle = !config.places.contains(key.name) && why_idle(key.name, config);
    yaml += fmt::format("{}{}{}: {}\n", indent, idle ? "# " : "", key.name.substr(key.name.rfind('.') + 1),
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
