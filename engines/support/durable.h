#pragma once

#include <filesystem>

/// Changes to the file system that survive a kill or a power cut at any instant. Calls throw std::system_error.
namespace troupe {

/// Calls fsync on a file, or on a folder's list of names.
void sync_to_disk(const std::filesystem::path& path);

/// Puts the synced folder `draft` in the place of `path`, which may exist. Where the file system cannot swap two
/// folders, as on NFS, the old one is at `parked_path(path)` for the moment that `path` is absent.
void replace_folder(const std::filesystem::path& draft, const std::filesystem::path& path);

/// `path`, or if that exists the first of `path`.2, `path`.3 and so on that does not.
std::filesystem::path unused_path(const std::filesystem::path& path);

inline constexpr const char* parked_prefix = ".old-";

std::filesystem::path parked_path(const std::filesystem::path& path);

/// Clears up after a `replace_folder` that was killed.
void recover_parked(const std::filesystem::path& path);

}  // namespace troupe
