#pragma once

#include <filesystem>
#include <string>

namespace troupe {

/// Each expands `~` and `${VAR}` and starts a relative path from `folder`. They throw InputError.
std::string resolve_path(const std::string& text, const std::filesystem::path& folder);

/// Leaves `builtin:NAME` and addresses as they are.
std::string resolve_data_source(const std::string& text, const std::filesystem::path& folder);

/// Also leaves a hub name as it is, unless `folder` holds something of that name.
std::string resolve_model_path(const std::string& text, const std::filesystem::path& folder);

/// Spells a resolved path so that resolving it again changes nothing: `$${` stands for `${`.
std::string escape_variables(std::string path);

}  // namespace troupe
