#pragma once

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>

namespace troupe {

/// Throws InputError with the system's reason.
std::string read_file(const std::filesystem::path& path);

/// Writes beside `path`, syncs and renames, so that `path` is either whole or as it was.
void write_file(const std::filesystem::path& path, const std::function<void(std::ostream&)>& write);
void write_file(const std::filesystem::path& path, std::string_view content);

/// Fills a folder beside `path` and renames it, so that `path`, which must not exist yet, is whole or absent.
void write_folder(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& fill);

}  // namespace troupe
