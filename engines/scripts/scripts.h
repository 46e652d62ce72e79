#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Each script's text, by its absolute path.
using Scripts = std::map<std::string, std::string>;

/// Reads the scripts that `command` runs in `folder`, the Python files among `files`, and the local modules that any of
/// them imports. Installed packages are not local. Throws InputError for a script that cannot be read.
Scripts read_scripts(const std::vector<std::string>& command, const std::filesystem::path& folder,
                     const std::vector<std::filesystem::path>& files = {});

bool is_python(const std::filesystem::path& path, std::string_view text);

/// Whether a command with these scripts answers through a helper such as troupe_reward.
bool uses_python_helper(const Scripts& scripts);

/// Whether the file starts with #!.
bool names_interpreter(const std::filesystem::path& path);

}  // namespace troupe
