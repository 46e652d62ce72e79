#include "apps/cli/signals.h"

#include <semaphore.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <initializer_list>
#include <string>

namespace troupe {
namespace {

constexpr int killed_by = 128;

/// `timeout` and some schedulers send one request twice, to the process and to its group.
constexpr std::int64_t same_request_ms = 100;

std::atomic<bool> stoppable = false;
std::atomic<std::int64_t> first_signal_ms = 0;
std::atomic<int> first_signal = 0;
sem_t wake_watcher;

std::int64_t now_ms() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

void on_signal(int number) {
  if (!stoppable) ::_exit(killed_by + number);
  const int saved_errno = errno;
  const std::int64_t now = now_ms();
  if (std::int64_t first = 0; first_signal_ms.compare_exchange_strong(first, now)) {
    first_signal = number;
    ::sem_post(&wake_watcher);
  } else if ((number == SIGINT || number == SIGTERM) && now - first > same_request_ms) {
    ::_exit(killed_by + number);
  }
  errno = saved_errno;
}

void set_handler(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigaction(number, &action, nullptr);
}

}  // namespace

void exit_on_signals() {
  set_handler(SIGINT, on_signal);
  set_handler(SIGTERM, on_signal);
  for (const int number : {SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU}) {
    struct sigaction inherited{};
    ::sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) set_handler(number, on_signal);
  }
  // A file size limit should fail the write, which is reported, and not kill the process.
  set_handler(SIGXFSZ, SIG_IGN);
}

void stop_with_caller() {
  constexpr const char* variable = "TROUPE_CALLER_PID";
  const char* caller = std::getenv(variable);
  if (caller == nullptr) return;
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (std::to_string(::getppid()) != caller) std::raise(SIGTERM);
  ::unsetenv(variable);
}

StopOnSignal::StopOnSignal() {
  // In `troupe train 2>&1 | tee log`, Ctrl-C ends tee first, and the model must still be saved.
  set_handler(SIGPIPE, SIG_IGN);
  ::sem_init(&wake_watcher, 0, 0);
  watcher_ = std::thread([this] {
    while (::sem_wait(&wake_watcher) != 0 && errno == EINTR) {
    }
    if (first_signal != 0) source_.request_stop();
  });
  stoppable = true;
}

StopOnSignal::~StopOnSignal() {
  // After a signal, a duplicate of it must not change the exit status.
  stoppable = first_signal != 0;
  ::sem_post(&wake_watcher);
  watcher_.join();
}

int StopOnSignal::exit_status() {
  return killed_by + first_signal;
}

}  // namespace troupe
