#pragma once

#include <filesystem>

namespace troupe::testing {

std::filesystem::path source_dir();
std::filesystem::path build_dir();

}  // namespace troupe::testing
