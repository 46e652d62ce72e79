#include "engines/support/subprocess.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include "engines/support/files.h"

namespace troupe {
namespace {

constexpr std::chrono::minutes command_deadline{2};

std::vector<char*> c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

pid_t spawn(SubprocessSettings request) {
  if (request.program.empty()) request.program = request.command.front();
  const std::vector<char*> arguments = c_strings(request.command);
  const std::vector<char*> variables = request.variables ? c_strings(*request.variables) : std::vector<char*>();

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int stream = 0;
  for (const int descriptor : request.streams) ::posix_spawn_file_actions_adddup2(&actions, descriptor, stream++);
  if (request.passed >= 0) ::posix_spawn_file_actions_adddup2(&actions, request.passed, stream++);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, stream);
  if (request.passed >= 0) {
    ::posix_spawn_file_actions_adddup2(&actions, stream - 1, passed_descriptor);
    ::posix_spawn_file_actions_addclose(&actions, stream - 1);
  }
  if (!request.folder.empty()) ::posix_spawn_file_actions_addchdir_np(&actions, request.folder.c_str());

  posix_spawnattr_t attributes;
  sigset_t signals;
  ::posix_spawnattr_init(&attributes);
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, request.program.c_str(), &actions, &attributes, arguments.data(),
                                   request.variables ? variables.data() : environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + request.program);
  return pid;
}

/// When one end of a pipe closes, as it does when this process dies, the kernel signals the other end's owner. Unlike
/// PR_SET_PDEATHSIG, that reaches the child's children too, and does not depend on the thread that started it.
void kill_group_on_close(const Pipe& lifeline, pid_t group) {
  for (const int end : {lifeline.reader.get(), lifeline.writer.get()}) {
    ::fcntl(end, F_SETOWN, -group);
    ::fcntl(end, F_SETSIG, SIGKILL);
    ::fcntl(end, F_SETFL, O_ASYNC);
  }
}

std::string trimmed_content(const Descriptor& file) {
  std::string text = read_file("/proc/self/fd/" + std::to_string(file.get()));
  text.erase(text.find_last_not_of('\n') + 1);
  return text;
}

}  // namespace

Subprocess::Subprocess(SubprocessSettings settings) {
  if (settings.dies_with_parent) lifeline_.emplace();
  pid_ = spawn(std::move(settings));
  if (lifeline_) kill_group_on_close(*lifeline_, pid_);
}

Subprocess::~Subprocess() {
  signal(SIGKILL);
  if (!poll()) ::kill(pid_, SIGKILL);  // It may have left its group.
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void Subprocess::signal(int number) const {
  ::kill(-pid_, number);
}

std::optional<ExitStatus> Subprocess::poll() const {
  siginfo_t ending{};
  // The child stays a zombie until the destructor, so that no other process or group can take its id.
  if (::waitid(P_PID, pid_, &ending, WEXITED | WNOHANG | WNOWAIT) != 0) {
    return ExitStatus{.code = EXIT_FAILURE};  // A program that ignores SIGCHLD is told no status.
  }
  if (ending.si_pid == 0) return std::nullopt;
  return ending.si_code == CLD_EXITED ? ExitStatus{.code = ending.si_status} : ExitStatus{.signal = ending.si_status};
}

Pipe pipe_holding(const std::string& input) {
  Pipe pipe;
  const int writer = pipe.writer.get();
  if (std::cmp_less(::fcntl(writer, F_GETPIPE_SZ), input.size())) {
    ::fcntl(writer, F_SETPIPE_SZ, static_cast<int>(input.size()));
  }
  ::fcntl(writer, F_SETFL, O_NONBLOCK);
  if (std::cmp_not_equal(::write(writer, input.data(), input.size()), input.size())) {
    throw std::system_error(E2BIG, std::generic_category(), "cannot hand a process its input");
  }
  return pipe;
}

std::string output_of(const CommandLine& command, const std::string& input) {
  const Descriptor in = pipe_holding(input).reader;
  const Descriptor out(::memfd_create("out", MFD_CLOEXEC), "cannot make a file in memory");
  const Descriptor err(::memfd_create("err", MFD_CLOEXEC), "cannot make a file in memory");
  const Subprocess child({.command = command, .streams = {in.get(), out.get(), err.get()}});
  const auto deadline = std::chrono::steady_clock::now() + command_deadline;
  while (!child.poll()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error(command.front() + " does not answer");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (const ExitStatus exit = child.poll().value(); exit.code != 0 || exit.signal != 0) {
    throw std::runtime_error(command.front() + " failed: " + trimmed_content(err));
  }
  return trimmed_content(out);
}

}  // namespace troupe
