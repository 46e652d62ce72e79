#pragma once

#include <algorithm>
#include <map>

#include "tests/helpers/program.h"

namespace troupe::testing {

namespace fs = std::filesystem;

inline Texts names_in(const fs::path& folder) {
  Texts names;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

/// Every file's content, by its path in `folder`.
inline std::map<std::string, std::string> contents_of(const fs::path& folder) {
  std::map<std::string, std::string> contents;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) contents[entry.path().lexically_relative(folder)] = read_file(entry.path());
  }
  return contents;
}

}  // namespace troupe::testing
