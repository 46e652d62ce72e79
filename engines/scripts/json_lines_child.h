#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "engines/scripts/programs.h"
#include "engines/scripts/scripts.h"

namespace troupe {

/// A child exited, missed its deadline or broke the protocol. The text ends with the tail of its output.
class ChildError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr std::size_t max_reply_bytes = std::size_t{16} << 20U;

/// Throws std::runtime_error, whose text starts with "replied", unless `text` is one JSON object of modest depth.
nlohmann::ordered_json parse_reply(std::string_view text);

/// As in `the unknown key "a" (the keys are b, c)`, if `value` is an object that has one.
std::optional<std::string> unknown_key(const nlohmann::ordered_json& value,
                                       std::initializer_list<std::string_view> known);

/// What a helper in python/ reports about the function or the class that it serves.
struct HelperDescription {
  std::vector<std::string> columns;  ///< The columns that its parameters name, without a default.
  bool scores_singly = false;        ///< The function takes one response at a time.
};

/// A long-lived program that answers each JSON line on its standard input with one on its standard output. Other lines,
/// and its standard error, count as printed output. A failed call's error includes the tail of that output; for other
/// calls the head is logged. The helpers in python/ are on its PYTHONPATH. See Subprocess for its lifetime. Calls come
/// from one thread at a time, which may differ from call to call.
class JsonLinesChild {
 public:
  /// Starts nothing yet, but throws InputError as `check_command_files` does. There is no shell. An empty `folder` is
  /// this process's working folder. Every start runs `scripts`, whatever has become of their files.
  JsonLinesChild(std::vector<std::string> command, std::filesystem::path folder, Scripts scripts = {});

  /// Closes the child's input, and gives it a second to end by itself.
  ~JsonLinesChild();

  /// Starts the program if it is not running, which counts towards the deadline. Throws ChildError, Interrupted, or
  /// InputError if it cannot be started. Whatever is thrown kills it, so that no later call gets a late reply.
  nlohmann::ordered_json call(const nlohmann::ordered_json& request, double timeout_seconds);

  /// In place of `call`, for a program that has many requests at once and answers them in any order. `send` starts the
  /// program if need be, and queues the request. `receive` writes what is queued and gives the replies that have come,
  /// after waiting a moment or until the descriptor `wake` can be read. They throw as `call` does.
  void send(const nlohmann::ordered_json& request);
  std::vector<nlohmann::ordered_json> receive(int wake);

  /// Empty for a program that uses no Python helper, or that fails. A later `call` reports the failure.
  HelperDescription describe(double timeout_seconds);

  /// Kills the program, whose reply made no sense, and throws ChildError: "COMMAND `what`", with what it printed.
  [[noreturn]] void fail(const std::string& what);

  /// False before the first call and after a failed one: the next call starts a fresh process, with no state.
  [[nodiscard]] bool running() const { return session_ != nullptr; }

 private:
  class Session;

  std::vector<std::string> command_;
  std::filesystem::path folder_;
  Scripts scripts_;
  std::unique_ptr<Session> session_;
};

}  // namespace troupe
