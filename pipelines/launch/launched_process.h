#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "engines/support/descriptor.h"

namespace troupe {

/// A program and its arguments.
using CommandLine = std::vector<std::string>;

/// As in a shell, the status of a process that a signal killed is this plus the signal.
inline constexpr int killed_by = 128;

/// Leads a process group of its own, out of reach of a terminal's Ctrl-C, and inherits only its three streams.
/// The group is killed when its leader is seen to have ended, and with this object.
class LaunchedProcess {
 public:
  /// Its standard input is a pipe that holds `input` and stays open. Throws std::system_error.
  LaunchedProcess(CommandLine command, const std::string& input, const Descriptor& out, const Descriptor& err);
  ~LaunchedProcess();
  LaunchedProcess(const LaunchedProcess&) = delete;
  LaunchedProcess& operator=(const LaunchedProcess&) = delete;

  void close_input() { input_.close(); }

  /// To the whole group.
  void signal(int number) const;

  /// Once it has ended: its exit status, or `killed_by` plus a signal.
  std::optional<int> poll();

 private:
  Descriptor input_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

/// Runs a short command to its end and returns its standard output. Throws with what it wrote if it fails.
std::string output_of(const CommandLine& command, const std::string& input = "");

}  // namespace troupe
