#pragma once

#include <optional>

#include "tests/helpers/program.h"

namespace troupe::testing {

/// A real run in run/ that goes on until it is told otherwise.
struct WatchedRun : ProgramFixture {
  std::optional<Process> run;

  void start(Texts overrides = {}) {
    overrides.insert(overrides.begin(), {"run.steps=100000", "run.threads=1", "checkpoint.every=0"});
    run.emplace(folder.path(), tiny(overrides));
    wait_until([&] { return std::filesystem::exists(folder / "run/status.json"); });
  }

  [[nodiscard]] Json status() const { return Json::parse(succeed({"status", "run", "--json"}).out); }

  void wait_for_state(const std::string& state) const {
    wait_until([&] { return status()["state"] == state; });
  }
};

}  // namespace troupe::testing
