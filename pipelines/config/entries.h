#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "pipelines/config/diagnostics.h"
#include "pipelines/config/yaml.h"

namespace troupe {

/// The `place` of an override.
inline constexpr const char* command_line_place = "command line";

/// One setting as the user wrote it.
struct Entry {
  std::string key;  ///< Dotted.
  YamlValue value;  ///< A map only if it is empty, or is a template's variable.
  std::string place;
  std::filesystem::path folder;  ///< Where its relative paths start.
};

/// Lists the entries of the files that `file` extends, then its own, then those of the `key=value` overrides.
/// Throws InputError if a file cannot be read or parsed, since nothing could then be said about the rest.
std::vector<Entry> read_entries(const std::filesystem::path& file, const std::vector<std::string>& overrides,
                                Diagnostics& diagnostics);

}  // namespace troupe
