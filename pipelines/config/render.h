#pragma once

#include <string>
#include <vector>

#include "pipelines/config/config.h"

namespace troupe {

/// Every setting, with absolute paths, as a file that reads back the same and draws no new warning.
std::string render_config(Config config);

/// The same, with only the settings from the command line.
std::string render_overrides(Config config);

struct RenderedSetting {
  std::string key;
  std::string value;  ///< As YAML.
  bool unused = false;
};

/// Parses the output of `render_config`, including the settings that are commented out.
std::vector<RenderedSetting> rendered_settings(const std::string& yaml);

/// The Markdown tables of keys in docs/configuration.md.
std::string render_key_tables();

}  // namespace troupe
