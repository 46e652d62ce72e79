#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engines/support/descriptor.h"

namespace troupe {

/// A program and its arguments.
using CommandLine = std::vector<std::string>;

/// Far from the descriptors that shell scripts open by number.
inline constexpr int passed_descriptor = 147;

struct SubprocessSettings {
  CommandLine command;
  std::array<int, 3> streams{};  ///< Its standard input, output and error.
  std::string program;           ///< By default the command's first word. Without a slash it is looked for on PATH.
  std::optional<std::vector<std::string>> variables;  ///< By default, this process's environment.
  std::filesystem::path folder;                       ///< The working directory. By default, this process's.
  int passed = -1;                ///< One more descriptor, which the child gets as `passed_descriptor`.
  bool dies_with_parent = false;  ///< Its whole group is killed when this process ends, even by SIGKILL.
};

struct ExitStatus {
  int code = 0;
  int signal = 0;  ///< The signal that killed the process, or 0.
};

/// A running program. It leads a process group of its own, out of reach of a terminal's Ctrl-C, and starts with no
/// other descriptors and with every signal at its default. The whole group is killed with this object.
class Subprocess {
 public:
  /// Throws std::system_error.
  explicit Subprocess(SubprocessSettings settings);
  ~Subprocess();
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  /// Signals the whole process group.
  void signal(int number) const;

  /// Empty while the process runs.
  [[nodiscard]] std::optional<ExitStatus> poll() const;

 private:
  std::optional<Pipe> lifeline_;
  pid_t pid_ = 0;
};

/// A pipe that holds `input` already, so that writing never waits for a reader. Throws std::system_error.
Pipe pipe_holding(const std::string& input);

/// Runs a short command to its end and returns its standard output. Throws with what it wrote if it fails.
std::string output_of(const CommandLine& command, const std::string& input = "");

}  // namespace troupe
