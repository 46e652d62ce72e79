#pragma once

#include <stop_token>
#include <thread>

namespace troupe {

/// Makes SIGINT and SIGTERM end the process at once, with 128 plus the signal's number. So do SIGHUP and the warnings
/// that schedulers send (SIGUSR1, SIGUSR2 and SIGXCPU), unless they are ignored, as under nohup.
void exit_on_signals();

/// While it lives, the first of those signals only asks for a stop; a second SIGINT or SIGTERM still ends the process.
/// One at a time.
class StopOnSignal {
 public:
  StopOnSignal();
  ~StopOnSignal();
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }

  /// What the process would have exited with at the first signal.
  [[nodiscard]] static int exit_status();

 private:
  std::stop_source source_;
  std::thread watcher_;
};

}  // namespace troupe
