#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>
#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "engines/support/files.h"
#include "tests/helpers/locations.h"
#include "tests/helpers/temp_folder.h"

namespace troupe::testing {

using Catch::Matchers::ContainsSubstring;
using Json = nlohmann::json;
using Texts = std::vector<std::string>;

inline const std::string tiny_config = source_dir() / "configs/tiny.yaml";

struct Result {
  int status = 0;  ///< Negative if a signal killed the process.
  std::string out;
  std::string err;
};

/// The real program, offline, running in `folder` after the shell command `setup`. It dies with this object.
class Process {
 public:
  Process(const std::filesystem::path& folder, const Texts& arguments, const std::string& setup = ":");
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  void write(const std::string& input) const;
  void signal(int number) const;
  [[nodiscard]] bool has_exited() const;
  [[nodiscard]] bool is_suspended() const;
  [[nodiscard]] std::string out() const { return read_file(streams_ / "out"); }
  [[nodiscard]] std::string err() const { return read_file(streams_ / "err"); }

  /// Ends its input and waits for it.
  Result finish();

 private:
  TempFolder streams_;
  int input_ = -1;
  pid_t pid_ = 0;
};

/// The `setup` of a Process that Ctrl-Z can suspend, as a shell's job: the system ignores SIGTSTP in an orphaned
/// process group.
inline const std::string as_job =
    R"(set -- python3 -c 'import os, signal as s, sys; os.setpgid(0, 0); s.signal(s.SIGTSTP, s.SIG_DFL);)"
    R"( os.execvp(sys.argv[1], sys.argv[1:])' "$@")";

/// The processes that have `folder` as their working folder.
std::vector<pid_t> processes_in(const std::filesystem::path& folder);

/// Fails the test only after a deadline that means a hang.
void wait_until(const std::function<bool()>& condition);

std::vector<Json> parse_lines(const std::string& text);

struct ProgramFixture {
  TempFolder folder;

  Result troupe(const Texts& arguments, const std::string& input = "") const;
  Result succeed(const Texts& arguments, const std::string& input = "") const;

  /// The arguments that train configs/tiny.yaml into run/.
  static Texts tiny(const Texts& overrides);

  [[nodiscard]] std::vector<Json> rows(const std::string& file) const { return parse_lines(read_file(folder / file)); }
};

}  // namespace troupe::testing
