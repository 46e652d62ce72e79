#include "pipelines/launch/launched_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <csignal>
#include <stdexcept>
#include <thread>

#include "engines/support/files.h"
#include "engines/support/spawn.h"

namespace troupe {
namespace {

constexpr std::chrono::minutes command_deadline{2};

/// The input is written before there is a reader to wait for, or to lose.
void fill_pipe(const Descriptor& pipe, const std::string& input) {
  if (std::cmp_less(::fcntl(pipe.get(), F_GETPIPE_SZ), input.size())) {
    ::fcntl(pipe.get(), F_SETPIPE_SZ, static_cast<int>(input.size()));
  }
  ::fcntl(pipe.get(), F_SETFL, O_NONBLOCK);
  if (std::cmp_not_equal(::write(pipe.get(), input.data(), input.size()), input.size())) {
    throw std::system_error(E2BIG, std::generic_category(), "cannot hand a process its input");
  }
}

std::string trimmed_content(const Descriptor& file) {
  std::string text = read_file(fmt::format("/proc/self/fd/{}", file.get()));
  text.erase(text.find_last_not_of('\n') + 1);
  return text;
}

}  // namespace

LaunchedProcess::LaunchedProcess(CommandLine command, const std::string& input, const Descriptor& out,
                                 const Descriptor& err) {
  std::array<int, 2> ends = {-1, -1};
  const Descriptor reader(::pipe2(ends.data(), O_CLOEXEC) == 0 ? ends[0] : -1, "cannot make a pipe");
  input_ = Descriptor(ends[1], "cannot make a pipe");
  fill_pipe(input_, input);
  pid_ = spawn_process(
      {.program = command.front(), .arguments = std::move(command), .streams = {reader.get(), out.get(), err.get()}});
}

LaunchedProcess::~LaunchedProcess() {
  if (status_) return;
  signal(SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void LaunchedProcess::signal(int number) const {
  if (!status_) ::kill(-pid_, number);
}

std::optional<int> LaunchedProcess::poll() {
  if (status_) return status_;
  // Until the leader is reaped, no other group can take its id.
  siginfo_t ending{};
  if (::waitid(P_PID, pid_, &ending, WEXITED | WNOHANG | WNOWAIT) != 0) {
    status_ = EXIT_FAILURE;  // A program that ignores SIGCHLD is told no status.
  } else if (ending.si_pid != 0) {
    signal(SIGKILL);
    ::waitpid(pid_, nullptr, 0);
    status_ = ending.si_status + (ending.si_code == CLD_EXITED ? 0 : killed_by);
  }
  return status_;
}

std::string output_of(const CommandLine& command, const std::string& input) {
  const Descriptor out(::memfd_create("out", MFD_CLOEXEC), "cannot make a file in memory");
  const Descriptor err(::memfd_create("err", MFD_CLOEXEC), "cannot make a file in memory");
  LaunchedProcess child(command, input, out, err);
  child.close_input();
  const auto deadline = std::chrono::steady_clock::now() + command_deadline;
  while (!child.poll()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error(command.front() + " does not answer");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (child.poll() != 0) throw std::runtime_error(fmt::format("{} failed: {}", command.front(), trimmed_content(err)));
  return trimmed_content(out);
}

}  // namespace troupe
