#include "engines/scripts/child_process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <system_error>
#include <utility>

#include "engines/support/error.h"
#include "engines/support/spawn.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

void close_once(int& descriptor) {
  if (descriptor >= 0) ::close(std::exchange(descriptor, -1));
}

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
  // A child in a namespace of its own can open only the second, and its own children may lack that descriptor.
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

/// When one end of a pipe closes, as it does when this process dies, the kernel signals the other end's owner. Unlike
/// PR_SET_PDEATHSIG, that reaches the child's children too, and does not depend on the thread that started it.
void kill_group_on_close(const Pipe& lifeline, pid_t group) {
  for (const int end : {lifeline.reader(), lifeline.writer()}) {
    ::fcntl(end, F_SETOWN, -group);
    ::fcntl(end, F_SETSIG, SIGKILL);
    ::fcntl(end, F_SETFL, O_ASYNC);
  }
}

}  // namespace

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

Pipe::Pipe() {
  if (::pipe2(ends_.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe for a child process");
  }
}

Pipe::~Pipe() {
  close_reader();
  close_writer();
}

void Pipe::close_reader() {
  close_once(ends_[0]);
}

void Pipe::close_writer() {
  close_once(ends_[1]);
}

ChildProcess::ChildProcess(const std::vector<std::string>& command, const fs::path& folder, int python_archive) {
  const fs::path program = find_program(command, folder);
  try {
    pid_ = spawn_process({.program = program,
                          .arguments = command,
                          .streams = {input.reader(), output.writer(), errors.writer()},
                          .variables = child_environment(python_archive),
                          .folder = folder,
                          .passed = python_archive});
  } catch (const std::system_error& error) {
    throw InputError(program.string() + " cannot be started: " + error.code().message() +
                     "; if it is a script, check its #! line");
  }
  kill_group_on_close(lifeline_, pid_);
  output.close_writer();
  errors.close_writer();
  for (const int end : {input.writer(), output.reader(), errors.reader()}) ::fcntl(end, F_SETFL, O_NONBLOCK);
}

ChildProcess::~ChildProcess() {
  ::kill(-pid_, SIGKILL);
  ::kill(pid_, SIGKILL);  // It may have left its group.
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::optional<std::string> ChildProcess::ending() const {
  siginfo_t status{};
  // It stays a zombie until the destructor, so that its id is not given to another process.
  if (::waitid(P_PID, pid_, &status, WEXITED | WNOHANG | WNOWAIT) != 0) return "ended";
  if (status.si_pid == 0) return std::nullopt;
  if (status.si_code == CLD_EXITED) return "exited with status " + std::to_string(status.si_status);
  return "was killed by signal " + std::to_string(status.si_status) + " (" + ::strsignal(status.si_status) + ")";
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
