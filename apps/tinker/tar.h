#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace troupe::tinker {

/// Writes files under their names, of at most 99 bytes, as a tar archive. Throws if it cannot.
void write_tar(const std::filesystem::path& archive, const std::map<std::string, std::filesystem::path>& files);

}  // namespace troupe::tinker
