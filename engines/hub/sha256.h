#pragma once

#include <filesystem>
#include <string>

namespace troupe {

/// In lower-case hexadecimal. Throws Interrupted.
std::string sha256_of_file(const std::filesystem::path& path);

}  // namespace troupe
