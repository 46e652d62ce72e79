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

/// A child ended, missed its deadline or broke the protocol. The text ends with the last of what it printed.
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

/// What a Python helper can tell of the function or the class that it serves.
struct HelperDescription {
  std::vector<std::string> columns;  ///< Those that its parameters name, without a default.
  bool scores_singly = false;        ///< It is given one response at a time.
};

/// A long-lived program that answers each JSON object on its standard input with one on its standard output, a line
/// each. Lines that start otherwise, and its standard error, count as printed. The last of a failed call go into
/// its error, and the first of the others are logged. The files of python/ are on its PYTHONPATH. Subprocess says how
/// it lives and dies. Calls come from one thread at a time, which may differ from call to call.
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

  /// Says nothing of a program that uses no helper, or that fails: a call will tell why.
  HelperDescription describe(double timeout_seconds);

  /// Kills the program, whose reply made no sense, and throws ChildError: "COMMAND `what`", with what it printed.
  [[noreturn]] void fail(const std::string& what);

  /// False before the first call and after a failed one: the next call meets a program that remembers nothing.
  [[nodiscard]] bool running() const { return session_ != nullptr; }

 private:
  class Session;

  std::vector<std::string> command_;
  std::filesystem::path folder_;
  Scripts scripts_;
  std::unique_ptr<Session> session_;
};

}  // namespace troupe
