#pragma once

#include <optional>

#include "tests/helpers/hosts.h"
#include "tests/runs/launchers/processes.h"

namespace troupe::testing {

/// The real program training the tiny task, started on head. Its files are in `folder`, which only head can see.
struct MultiHostRun : ProgramFixture {
  Hosts hosts;
  Json config;  ///< Written to run.yaml at each start.
  std::optional<Process> controller;

  /// `also_sees_files` names a host that shares head's folder.
  explicit MultiHostRun(const std::string& also_sees_files = "");

  /// Puts the model, the prompts and a reward script in files, which the other hosts must then be sent.
  void use_own_files();

  void start(const std::string& wrapper = "");
  Result finish();

  /// A short command of the program, on head.
  Result on_head(const Texts& arguments) const;

  [[nodiscard]] std::filesystem::path run_file(const std::string& name) const;
  [[nodiscard]] std::string log(const std::string& name = "troupe") const;
  [[nodiscard]] std::int64_t steps_done() const;

  /// Fails the test if the run does.
  void wait_for(const std::function<bool()>& condition) const;
  void wait_for_more_steps(std::int64_t count) const;

  /// The `troupe node` processes on a host.
  [[nodiscard]] std::vector<pid_t> nodes(const std::string& host) const;

  /// Waits until the hosts have nothing of the run: no node, and no ssh, srun or shell that started one.
  void wait_until_nothing_is_left() const;

  void check_steps_in_order() const;
  void check_keys_are_private() const;

  /// Starts an endless run from a copy of the program, with awkward text wherever a shell might see it. Then it freezes
  /// the nodes on `host` and kills the controller.
  void check_text_and_sudden_death(const std::string& host, const std::string& wrapper = "");
};

}  // namespace troupe::testing
