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

/// The same, for a file that only its owner may read.
void write_private_file(const std::filesystem::path& path, std::string_view content);

/// Whether `path` exists, and is `folder` or lies under it.
bool is_inside(const std::filesystem::path& path, const std::filesystem::path& folder);

/// Fills a folder beside `path` and renames it, so that `path`, which must not exist yet, is whole or absent.
void write_folder(const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& fill);

}  // namespace troupe
