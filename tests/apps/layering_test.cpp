#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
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
    if (!line.starts_with("#include")) continue;
    const std::size_t start = line.find_first_of("<\"") + 1;
    includes.push_back(line.substr(start, line.find_first_of(">\"", start) - start));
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

/// For each folder, the other folders that it includes, each with one of the includes.
using FolderGraph = std::map<fs::path, std::map<fs::path, std::string>>;

FolderGraph folder_graph() {
  FolderGraph graph;
  for (const auto& [layer, forbidden] : layers) {
    for (const auto& file : fs::recursive_directory_iterator(source_dir() / layer)) {
      if (!file.is_regular_file()) continue;
      const fs::path name = file.path().lexically_relative(source_dir());
      for (const fs::path include : includes_of(file.path())) {
        if (include.parent_path() == name.parent_path() || !fs::exists(source_dir() / include)) continue;
        graph[name.parent_path()][include.parent_path()] = name.string() + " includes " + include.string();
      }
    }
  }
  return graph;
}

/// The includes that lead from `from` to `to`, a line each. Empty if none do.
std::string chain(const FolderGraph& graph, const fs::path& from, const fs::path& to, std::set<fs::path>& visited) {
  if (!graph.contains(from) || !visited.insert(from).second) return {};
  for (const auto& [next, include] : graph.at(from)) {
    if (next == to) return include;
    if (std::string rest = chain(graph, next, to, visited); !rest.empty()) return rest.insert(0, include + "\n");
  }
  return {};
}

std::string cycle_through(const FolderGraph& graph, const fs::path& folder) {
  std::set<fs::path> visited;
  return chain(graph, folder, folder, visited);
}

TEST_CASE("no two folders include each other, directly or through others") {
  FolderGraph graph = folder_graph();
  for (const auto& [folder, included] : graph) {
    const std::string cycle = cycle_through(graph, folder);
    if (!cycle.empty()) FAIL_CHECK(cycle);
  }

  graph["engines/support"]["engines/training"] = "a mistake";
  CHECK(cycle_through(graph, "engines/support").starts_with("a mistake\n"));
}

}  // namespace
}  // namespace troupe::testing
