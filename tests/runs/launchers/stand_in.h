#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "pipelines/cluster/launcher.h"
#include "tests/helpers/temp_folder.h"

namespace troupe::testing {

/// What a shell, ssh or Slurm would take for something else.
inline const std::string awkward_text = "it's $(echo x) `echo y` \"$HOME\" \\n * ; & # %j !! Á\n-second line ";

/// The process's state in /proc, such as S or T; 0 once it is dead.
char process_state(pid_t pid);

/// Fails the test if that takes over a minute.
void eventually(const std::function<bool()>& condition);

/// A launcher whose program is a script. A node of it reports how it was started, starts a child, and sleeps.
struct StandIn {
  TempFolder folder;
  LaunchSettings settings;
  std::unique_ptr<Launcher> launcher;
  std::vector<NodeExit> exits;

  StandIn();

  void start(const std::string& name, const std::string& host, std::int64_t launch = 1);

  /// Waits for the node to report `what`: arguments, keys, value, descriptors, child or pid.
  std::string report(const std::string& name, const std::string& what, std::int64_t launch = 1);
  pid_t pid(const std::string& name, std::int64_t launch = 1) { return std::stoi(report(name, "pid", launch)); }

  NodeExit next_exit();

  /// What every launcher that starts processes must do, for a node on `host`.
  void check_text_stays_text(const std::string& host);
  void check_exits_are_explained(const std::string& host);
  void check_nothing_is_left(const std::string& host);
};

}  // namespace troupe::testing
