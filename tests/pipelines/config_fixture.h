#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <string>
#include <vector>

#include "engines/support/files.h"
#include "pipelines/config/config.h"
#include "tests/helpers/temp_folder.h"

namespace troupe::testing {

using Catch::Matchers::ContainsSubstring;
using Texts = std::vector<std::string>;

/// Three lines long, which the tests' line numbers rely on.
inline const std::string minimal_config = "run: {dir: out}\nmodel: {path: builtin:tiny}\ndata: {train: rows.jsonl}\n";

inline std::string joined(const Texts& lines) {
  std::string text;
  for (const std::string& line : lines) text += line + "\n";
  return text;
}

struct ConfigFixture {
  TempFolder folder;
  Diagnostics diagnostics;

  Config read(const std::string& yaml, const Texts& overrides = {}, Purpose purpose = Purpose::train) {
    diagnostics = {};
    write_file(folder / "run.yaml", yaml);
    return read_config(folder / "run.yaml", overrides, purpose, diagnostics);
  }

  Config accept(const std::string& yaml, const Texts& overrides = {}) {
    Config config = read(yaml, overrides);
    CAPTURE(diagnostics.mistakes());
    REQUIRE(diagnostics.mistakes().empty());
    return config;
  }

  std::string mistakes(const std::string& yaml, const Texts& overrides = {}) {
    try {
      read(yaml, overrides);
    } catch (const InputError& error) {
      return error.what();
    }
    return joined(diagnostics.mistakes());
  }
};

}  // namespace troupe::testing
