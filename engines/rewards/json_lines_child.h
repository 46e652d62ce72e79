#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "engines/rewards/child_process.h"

namespace troupe {

/// A child ended, missed its deadline or broke the protocol. The text ends with the last of what it printed.
class ChildError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::size_t max_reply_bytes = std::size_t{16} << 20U;

/// Throws std::runtime_error, whose text starts with "replied", unless `text` is one JSON object of modest depth.
nlohmann::ordered_json parse_reply(std::string_view text);

/// A long-lived program that answers each JSON object on its standard input with one on its standard output, a line
/// each. Lines that start otherwise, and its standard error, count as printed: the first of them are logged, and the
/// last go into errors. The files of python/ are on its PYTHONPATH. ChildProcess says how it lives and dies.
/// Calls come from one thread at a time, which may differ from call to call.
class JsonLinesChild {
 public:
  /// Starts nothing yet, but throws InputError as `find_program` does. There is no shell. An empty `folder` is this
  /// process's working folder.
  JsonLinesChild(std::vector<std::string> command, std::filesystem::path folder);

  /// Closes the child's input, and gives it a second to end by itself.
  ~JsonLinesChild();

  /// Starts the program if it is not running, which counts towards the deadline. Throws ChildError, Interrupted, or
  /// InputError if it cannot be started. Whatever is thrown kills it, so that no later call gets a late reply.
  nlohmann::ordered_json call(const nlohmann::ordered_json& request, double timeout_seconds);

  /// Kills the program, whose reply made no sense, and throws ChildError: "COMMAND `what`", with what it printed.
  [[noreturn]] void fail(const std::string& what);

  /// False before the first call and after a failed one: the next call meets a program that remembers nothing.
  [[nodiscard]] bool running() const { return session_ != nullptr; }

 private:
  class Session;

  std::vector<std::string> command_;
  std::filesystem::path folder_;
  std::unique_ptr<Session> session_;
};

}  // namespace troupe
