#pragma once

#include <string>
#include <vector>

namespace troupe {

/// The files that a path stands for: itself, those that it matches as a glob in the order of their names, or those of
/// a dataset that `save_to_disk` wrote there. Throws InputError.
std::vector<std::string> local_files(const std::string& path);

}  // namespace troupe
