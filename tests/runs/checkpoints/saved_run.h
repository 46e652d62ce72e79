#pragma once

#include <map>

#include "tests/runs/checkpoints/folders.h"

namespace troupe::testing {

/// The real program on the tiny task, in run/.
struct SavedRun : ProgramFixture {
  fs::path run = folder / "run";
  fs::path store = run / "checkpoints";

  static Texts resume(int steps, Texts overrides = {}) {
    overrides.insert(overrides.begin(), {"--resume", "run.steps=" + std::to_string(steps)});
    return tiny(overrides);
  }

  void wait_for_steps(std::ptrdiff_t steps) const {
    const fs::path metrics = run / "metrics.jsonl";
    wait_until([&] { return fs::exists(metrics) && std::ranges::count(read_file(metrics), '\n') >= steps; });
  }

  /// Writes score.py, and returns the overrides that make it the reward. `function` follows Python's `lambda`.
  [[nodiscard]] Texts scored_by(const std::string& function, Texts overrides = {}) const {
    write_file(folder / "score.py", "import os, time, troupe_reward\ntroupe_reward.serve(lambda " + function + ")\n");
    overrides.emplace_back("reward={kind: command, command: python3 score.py, concurrency: 1}");
    return overrides;
  }

  [[nodiscard]] int recorded_steps() const { return static_cast<int>(rows("run/metrics.jsonl").size()); }

  /// The step of the newest checkpoint.
  [[nodiscard]] int saved_step() const {
    return Json::parse(read_file(store / names_in(store).back() / "manifest.json")).at("step");
  }

  /// Each step has one row, and 64 different samples.
  void check_records(int steps) const {
    std::vector<int> recorded;
    for (const Json& row : rows("run/metrics.jsonl")) recorded.push_back(row.at("step"));
    std::vector<int> expected;
    std::vector<int> expected_samples;
    for (int step = 1; step <= steps; ++step) {
      expected.push_back(step);
      expected_samples.insert(expected_samples.end(), 64, step);
    }
    CHECK(recorded == expected);

    std::vector<int> samples;
    std::map<std::tuple<int, int, int>, int> trained;
    int most = 0;
    for (const Json& sample : rows("run/samples.jsonl")) {
      samples.push_back(sample.at("step"));
      most = std::max(most, ++trained[{sample.at("epoch"), sample.at("row"), sample.at("sample")}]);
    }
    CHECK(samples == expected_samples);
    CHECK(most == 1);
  }
};

}  // namespace troupe::testing
