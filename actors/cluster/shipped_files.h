#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engines/scripts/scripts.h"
#include "messages/cluster.h"

/// Gets the controller's files to hosts that do not share its file system.
namespace troupe {

inline constexpr std::int64_t file_piece_bytes = std::int64_t{4} << 20;

/// A path that is in `scripts` carries that text, even if its file has changed or is gone. Throws InputError for any
/// other missing file.
std::vector<ShippedFile> describe_files(const std::vector<std::filesystem::path>& paths, const Scripts& scripts = {});

Scripts shipped_scripts(const std::vector<ShippedFile>& files);

/// At most `file_piece_bytes`; empty at the end of the file. Throws if the file is no longer as it was described.
std::string read_piece(const ShippedFile& file, std::int64_t offset);

/// Returns nothing if this host sees the same files. Otherwise it fetches them into the user's cache, once for all the
/// host's nodes, and returns the folder under which they have their absolute paths.
std::optional<std::filesystem::path> mirror_files(const std::vector<ShippedFile>& files,
                                                  const std::function<std::string(const FileRequest&)>& fetch);

}  // namespace troupe
