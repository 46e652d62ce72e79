#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "tests/helpers/locations.h"

namespace troupe::testing {
namespace {

namespace fs = std::filesystem;

/// From the top down, each with the libraries that it must not name.
const std::vector<std::pair<std::string, std::vector<std::string>>> layers = {
    {"apps", {"caf/", "ATen/", "torch/", "c10/"}},
    {"pipelines", {"ATen/", "torch/", "c10/", "CLI/"}},
    {"actors", {"CLI/", "yaml-cpp/"}},
    {"engines", {"caf/", "CLI/", "yaml-cpp/"}},
    {"messages", {"caf/", "ATen/", "torch/", "c10/"}}};

std::vector<std::string> includes_of(const fs::path& file) {
  std::vector<std::string> includes;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with("#include")) includes.push_back(line.substr(line.find_first_of("<\"") + 1));
  }
  return includes;
}

TEST_CASE("includes point down the folder list only, and engines never include CAF") {
  std::vector<std::string> above = {"tests/", "bench/", ".."};
  for (auto [layer, forbidden] : layers) {
    forbidden.insert(forbidden.end(), above.begin(), above.end());
    std::size_t seen = 0;
    for (const auto& file : fs::recursive_directory_iterator(source_dir() / layer)) {
      if (!file.is_regular_file()) continue;
      for (const std::string& include : includes_of(file.path())) {
        ++seen;
        if (std::ranges::any_of(forbidden, [&](const std::string& prefix) { return include.starts_with(prefix); })) {
          FAIL_CHECK(file.path() << " includes " << include);
        }
      }
    }
    CHECK(seen > 0);
    above.push_back(layer + "/");
  }
}

}  // namespace
}  // namespace troupe::testing
