#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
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

/// Every case belongs to the estimators' test or the losses', and that test fails on a function that it does not know.
enum class VerlCases : std::uint8_t { of_estimators, of_losses };

inline std::vector<nlohmann::json> verl_cases(VerlCases wanted) {
  std::vector<nlohmann::json> cases;
  for (const nlohmann::json& entry : verl_vectors().at("cases")) {
    const bool estimates = entry.contains("advantages") || entry.contains("whitened_advantages");
    if (estimates == (wanted == VerlCases::of_estimators)) cases.push_back(entry);
  }
  return cases;
}

inline std::vector<double> flattened(const nlohmann::json& rows) {
  std::vector<double> values;
  for (const nlohmann::json& row : rows) values.insert(values.end(), row.begin(), row.end());
  return values;
}

}  // namespace troupe::testing
