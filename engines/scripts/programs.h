#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engines/support/subprocess.h"

namespace troupe {

/// Starts a user's program, which dies with this process. The open file `python_archive` goes first in its PYTHONPATH.
/// Throws InputError if it cannot be started.
std::unique_ptr<Subprocess> start_program(const CommandLine& command, const std::filesystem::path& folder,
                                          std::array<int, 3> streams, int python_archive);

/// As in "exited with status 3".
std::string describe_exit(ExitStatus exit);

/// Never throws, since a command's argument may be any text, even one too long for a path.
bool is_file(const std::filesystem::path& path);

/// Throws InputError unless `name`, which may be relative to `folder`, is a file.
void require_file(const std::string& name, const std::filesystem::path& folder);

/// The file that `command` would run: by PATH or, if its name holds a slash, from `folder`. Throws InputError if it or
/// the folder is missing.
std::filesystem::path find_program(const std::vector<std::string>& command, const std::filesystem::path& folder);

}  // namespace troupe
