#pragma once

#include <string>
#include <vector>

#include "pipelines/config/config.h"

namespace troupe {

/// Every setting, with absolute paths, as a file that reads back the same and draws no new warning.
std::string render_config(Config config);

/// Only what the command line has set, likewise.
std::string render_overrides(Config config);

struct RenderedSetting {
  std::string key;
  std::string value;  ///< As YAML.
  bool idle = false;
};

/// The lines of what `render_config` gave, those that are commented out too.
std::vector<RenderedSetting> rendered_settings(const std::string& yaml);

/// The Markdown tables of keys in docs/configuration.md.
std::string render_key_tables();

}  // namespace troupe
