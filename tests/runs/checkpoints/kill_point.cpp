#include "tests/runs/checkpoints/kill_point.h"

#include <catch2/catch_test_macros.hpp>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace troupe::testing {
namespace {

constexpr int system_call_stop = SIGTRAP | 0x80;

[[noreturn]] void be_traced(const std::function<void()>& work) {
  if (::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) ::_exit(2);
  ::setpgid(0, 0);
  ::raise(SIGSTOP);
  try {
    work();
  } catch (...) {
    ::_exit(1);
  }
  ::_exit(0);
}

}  // namespace

Fate kill_at_system_call(const std::function<void()>& work, const std::function<bool(SystemCall)>& kills) {
  const pid_t child = ::fork();
  if (child == 0) be_traced(work);
  REQUIRE(child > 0);
  int status = 0;
  ::waitpid(child, &status, 0);
  if (!WIFSTOPPED(status)) return Fate::untraceable;
  const std::int64_t options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
  ::ptrace(PTRACE_SETOPTIONS, child, nullptr, options);
  ::ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);

  bool killed = false;
  for (pid_t thread = 0; thread != child || WIFSTOPPED(status);) {
    thread = ::waitpid(-child, &status, __WALL);
    if (thread < 0) FAIL("the traced process is lost");
    if (killed || !WIFSTOPPED(status)) continue;
    const int stop = WSTOPSIG(status);
    __ptrace_syscall_info call{};
    if (stop == system_call_stop) ::ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof(call), &call);
    killed = call.op == PTRACE_SYSCALL_INFO_ENTRY && kills({.number = call.entry.nr, .thread = thread});
    if (killed) {
      ::kill(child, SIGKILL);
    } else {
      const std::int64_t passed_on = stop == system_call_stop || stop == SIGTRAP || stop == SIGSTOP ? 0 : stop;
      ::ptrace(PTRACE_SYSCALL, thread, nullptr, passed_on);
    }
  }
  if (killed) return Fate::killed;
  REQUIRE(status == 0);
  return Fate::finished;
}

}  // namespace troupe::testing
