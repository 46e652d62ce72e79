#include "pipelines/config/key_table.h"

namespace troupe {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void add_cluster_keys(KeyTable& table, ClusterConfig& /*cluster*/) {
  table.section("cluster");
  table.add("launcher", only("inline", "other launchers are"), "Every role runs in one process.");
}

void check_cluster_keys(const Config& /*config*/, Findings& /*findings*/) {}

std::optional<std::string> why_cluster_key_idle(const std::string& /*key*/, const Config& /*config*/) {
  return std::nullopt;
}

}  // namespace troupe
