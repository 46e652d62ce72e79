#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pipelines/config/config.h"

namespace troupe {

class KeyTable;

void add_serve_keys(KeyTable& table, ServeConfig& serve);
/// Resets the config's training settings, since a server's clients decide those.
void derive_server(Config& config, const std::vector<Entry>& entries);
void check_serve_keys(const Config& config, Diagnostics& diagnostics);
std::optional<std::string> why_unused_in_server(const std::string& key, const Config& config);

/// Throws InputError for a file that holds no key.
std::optional<std::string> read_api_key(const ServeConfig& serve);

}  // namespace troupe
