#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "engines/support/files.h"
#include "tests/helpers/locations.h"

namespace troupe::testing {

/// Inputs, outputs and gradients computed with verl; the file's `about` says how.
inline const nlohmann::json& verl_vectors() {
  static const nlohmann::json vectors =
      nlohmann::json::parse(read_file(testing::source_dir() / "tests/engines/algorithms/verl_vectors.json"));
  return vectors;
}

inline const nlohmann::json& verl_input(const char* name) {
  return verl_vectors().at("inputs").at(name);
}

inline std::vector<nlohmann::json> verl_cases(const std::string& function) {
  std::vector<nlohmann::json> cases;
  for (const nlohmann::json& entry : verl_vectors().at("cases")) {
    if (entry.at("function") == function) cases.push_back(entry);
  }
  return cases;
}

inline std::vector<double> flattened(const nlohmann::json& rows) {
  std::vector<double> values;
  for (const nlohmann::json& row : rows) values.insert(values.end(), row.begin(), row.end());
  return values;
}

}  // namespace troupe::testing
