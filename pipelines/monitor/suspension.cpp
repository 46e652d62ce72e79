#include "pipelines/monitor/suspension.h"

#include <semaphore.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>

namespace troupe {
namespace {

std::atomic<int> suspensions_asked = 0;  ///< Since the last SIGCONT.
sem_t suspension_asked;

void note_job_control(int number) {
  const int saved_errno = errno;
  if (number == SIGCONT) {
    suspensions_asked = 0;
  } else if (suspensions_asked++ == 0) {
    ::sem_post(&suspension_asked);
  }
  errno = saved_errno;
}

void handle_job_control(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigaction(number, &action, nullptr);
}

/// Returns once the process is continued, or at once if it has been already.
void suspend_process() {
  sigset_t suspension;
  ::sigemptyset(&suspension);
  ::sigaddset(&suspension, SIGTSTP);
  ::pthread_sigmask(SIG_BLOCK, &suspension, nullptr);
  handle_job_control(SIGTSTP, SIG_DFL);
  // SIGCONT discards a pending stop, so one that comes at any moment from here on is not missed.
  ::pthread_kill(::pthread_self(), SIGTSTP);
  if (suspensions_asked.exchange(0) == 0) ::pthread_kill(::pthread_self(), SIGCONT);
  ::pthread_sigmask(SIG_UNBLOCK, &suspension, nullptr);
  handle_job_control(SIGTSTP, note_job_control);
}

void save_and_suspend(LiveRun& live, const std::stop_token& ending) {
  if (live.steer({.action = Action::suspend}).accepted) {
    spdlog::info("saving, then suspending; a second Ctrl-Z suspends at once");
    const auto is_saving = [&live] {
      const std::string state = live.status().state;
      return state == "running" || state == "paused";
    };
    while (suspensions_asked == 1 && !ending.stop_requested() && is_saving()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
  suspend_process();
  live.steer({.action = Action::wake});
}

}  // namespace

SaveOnSuspend::SaveOnSuspend(LiveRun& live) {
  struct sigaction inherited{};
  ::sigaction(SIGTSTP, nullptr, &inherited);
  if (inherited.sa_handler != SIG_DFL) return;
  ::sem_init(&suspension_asked, 0, 0);
  watcher_ = std::jthread([&live](const std::stop_token& ending) {
    const std::stop_callback wake(ending, [] { ::sem_post(&suspension_asked); });
    while (!ending.stop_requested()) {
      if (::sem_wait(&suspension_asked) == 0 && suspensions_asked > 0) save_and_suspend(live, ending);
    }
  });
  handle_job_control(SIGCONT, note_job_control);
  handle_job_control(SIGTSTP, note_job_control);
}

SaveOnSuspend::~SaveOnSuspend() {
  if (!watcher_.joinable()) return;
  watcher_ = {};
  handle_job_control(SIGTSTP, SIG_DFL);
  handle_job_control(SIGCONT, SIG_DFL);
}

}  // namespace troupe
