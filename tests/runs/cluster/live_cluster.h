#pragma once

#include <map>
#include <optional>

#include "messages/steering.h"
#include "tests/helpers/program.h"

namespace troupe::testing {

/// The tiny task under the local launcher, with responses long enough to span versions.
struct LiveCluster : ProgramFixture {
  std::optional<Process> launcher;
  std::string setup = ":";  ///< The shell command that runs before the program starts.

  static Texts arguments(const Texts& overrides);
  void launch(const Texts& overrides);

  /// Its state is empty while the run does not answer.
  [[nodiscard]] RunStatus status() const;
  [[nodiscard]] WorkerStatus worker(const std::string& role, std::int64_t rank = 0) const;

  /// Fails the test if the run ends first.
  void wait_for(const std::function<bool(const RunStatus&)>& condition);
  void wait_for_step(std::int64_t step);
  void kill_and_await_restart(const std::string& role) const;

  /// Stops the run by a command, and checks that it ends well.
  void stop();

  /// The processes that the run started and that still exist. Each has the test's folder as its working folder.
  [[nodiscard]] std::vector<pid_t> processes() const { return processes_in(folder.path()); }

  /// Checks that the run's files hold each step once and each prompt once an epoch, within the staleness bound.
  void check_history() const;
};

}  // namespace troupe::testing
