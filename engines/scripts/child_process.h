#pragma once

#include <sys/types.h>

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// Both ends of a pipe, closed on `exec` and on destruction.
class Pipe {
 public:
  Pipe();
  ~Pipe();
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;

  /// -1 once closed.
  [[nodiscard]] int reader() const { return ends_[0]; }
  [[nodiscard]] int writer() const { return ends_[1]; }
  void close_reader();
  void close_writer();

 private:
  std::array<int, 2> ends_{-1, -1};
};

/// A running program whose standard streams are pipes, and which inherits no other descriptor. It leads a process
/// group, so Ctrl-C spares it. That whole group is killed when this object or this process ends, even by SIGKILL.
class ChildProcess {
 public:
  /// The open file `python_archive` goes first in the child's PYTHONPATH. Throws InputError if the program cannot be
  /// started.
  ChildProcess(const std::vector<std::string>& command, const std::filesystem::path& folder, int python_archive);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// As in "exited with status 3"; nothing while it runs.
  [[nodiscard]] std::optional<std::string> ending() const;

  /// This process's ends do not block. It keeps both ends of `input`, so that a write never raises SIGPIPE.
  Pipe input;
  Pipe output;
  Pipe errors;

 private:
  Pipe lifeline_;
  pid_t pid_ = 0;
};

/// Never throws, since a command's argument may be any text, even one too long for a path.
bool is_file(const std::filesystem::path& path);

/// Throws InputError unless `name`, which may be relative to `folder`, is a file.
void require_file(const std::string& name, const std::filesystem::path& folder);

/// The file that `command` would run: by PATH or, if its name holds a slash, from `folder`. Throws InputError if it or
/// the folder is missing.
std::filesystem::path find_program(const std::vector<std::string>& command, const std::filesystem::path& folder);

}  // namespace troupe
