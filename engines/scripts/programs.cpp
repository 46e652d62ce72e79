#include "engines/scripts/programs.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <system_error>
#include <utility>

#include "engines/support/error.h"
#include "engines/support/subprocess.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

bool is_executable(const fs::path& path) {
  return is_file(path) && ::access(path.c_str(), X_OK) == 0;
}

fs::path search_path(const std::string& name) {
  const char* variable = std::getenv("PATH");
  for (std::string_view rest = variable != nullptr ? variable : "/usr/bin:/bin"; !rest.empty();) {
    const std::string_view folder = rest.substr(0, rest.find(':'));
    if (!folder.empty() && is_executable(fs::path(folder) / name)) return fs::absolute(folder) / name;
    rest.remove_prefix(std::min(folder.size() + 1, rest.size()));
  }
  throw InputError("the program '" + name + "' is not on PATH; install it, or give its path, as in ./" + name);
}

std::vector<std::string> child_environment(int python_archive) {
  // The archive is listed twice: a child in its own namespace can open only /proc/self, and its own children may lack
  // that descriptor.
  const std::string python_path = (fs::canonical("/proc/self") / "fd" / std::to_string(python_archive)).string() +
                                  ":/proc/self/fd/" + std::to_string(passed_descriptor);
  const char* given = std::getenv("PYTHONPATH");
  const std::string after = given != nullptr && *given != '\0' ? ":" + std::string(given) : "";
  // Python would hold a reply back in its buffer, since its output is no terminal.
  std::vector<std::string> variables{"PYTHONPATH=" + python_path + after, "PYTHONUNBUFFERED=1", "TROUPE_CHILD=1"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (!variable.starts_with("PYTHONPATH=") && !variable.starts_with("PYTHONUNBUFFERED=")) {
      variables.emplace_back(variable);
    }
  }
  return variables;
}

}  // namespace

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

std::unique_ptr<Subprocess> start_program(const CommandLine& command, const fs::path& folder,
                                          std::array<int, 3> streams, int python_archive) {
  const fs::path program = find_program(command, folder);
  try {
    return std::make_unique<Subprocess>(SubprocessSettings{.command = command,
                                                           .streams = streams,
                                                           .program = program,
                                                           .variables = child_environment(python_archive),
                                                           .folder = folder,
                                                           .passed = python_archive,
                                                           .dies_with_parent = true});
  } catch (const std::system_error& error) {
    throw InputError(program.string() + " cannot be started: " + error.code().message() +
                     "; if it is a script, check its #! line");
  }
}

std::string describe_exit(ExitStatus exit) {
  if (exit.signal == 0) return "exited with status " + std::to_string(exit.code);
  return "was killed by signal " + std::to_string(exit.signal) + " (" + ::strsignal(exit.signal) + ")";
}

void require_file(const std::string& name, const fs::path& folder) {
  const fs::path start = folder.empty() ? fs::current_path() : fs::absolute(folder);
  if (is_file(start / name)) return;
  throw InputError((start / name).lexically_normal().string() + ": no such file; relative paths start from " +
                   start.string());
}

fs::path find_program(const std::vector<std::string>& command, const fs::path& folder) {
  if (command.empty()) throw InputError("the command is empty; give a program and its arguments");
  const fs::path start = folder.empty() ? fs::current_path() : fs::absolute(folder);
  if (std::error_code unreadable; !fs::is_directory(start, unreadable)) {
    throw InputError(start.string() + ": no such folder to run the command in");
  }
  const std::string& name = command.front();
  if (name.find('/') == std::string::npos) return search_path(name);
  require_file(name, folder);
  if (!is_executable(start / name)) {
    throw InputError(name + " is not executable; run chmod +x on it, or put its interpreter before it");
  }
  return start / name;
}

}  // namespace troupe
