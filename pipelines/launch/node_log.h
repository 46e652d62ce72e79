#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <thread>

#include "engines/support/append_file.h"
#include "engines/support/descriptor.h"

namespace troupe {

/// Appends what a launch writes to a file, line by line, as printable text without secrets. A node masks its own
/// messages, but cluster.setup, ssh and libraries do not.
class NodeLog {
 public:
  /// Throws std::system_error.
  explicit NodeLog(const std::filesystem::path& path);
  ~NodeLog();
  NodeLog(const NodeLog&) = delete;
  NodeLog& operator=(const NodeLog&) = delete;

  /// The end of the pipe for the process to write to. It can be taken once.
  Descriptor take_writer() { return std::move(pipe_.writer); }

  /// The end of the output so far.
  std::string tail();

 private:
  /// False once every writer has closed the pipe.
  bool copy_waiting();
  void record(std::string line);

  AppendFile file_;
  Pipe pipe_;
  std::mutex mutex_;
  std::string unfinished_;
  std::string tail_;
  std::jthread copier_;
};

}  // namespace troupe
