#pragma once

#include <string>

#include "pipelines/config/config.h"

namespace troupe {

/// Every setting, with absolute paths, as a file that reads back the same and draws no new warning.
std::string render_config(Config config);

/// The Markdown tables of keys in docs/configuration.md.
std::string render_key_tables();

}  // namespace troupe
