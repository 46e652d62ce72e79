#pragma once

#include <stop_token>
#include <thread>

namespace troupe {

/// Makes SIGINT and SIGTERM end the process at once, with 128 plus the signal's number. So do SIGHUP and the warnings
/// that schedulers send (SIGUSR1, SIGUSR2 and SIGXCPU), unless they are ignored, as under nohup.
void exit_on_signals();

/// If the Python package started this process, that Python's death acts as SIGTERM.
void stop_with_caller();

/// While this object lives, the first of those signals only requests a stop; a second SIGINT or SIGTERM still ends the
/// process. Only one may exist at a time.
class StopOnSignal {
 public:
  StopOnSignal();
  ~StopOnSignal();
  StopOnSignal(const StopOnSignal&) = delete;
  StopOnSignal& operator=(const StopOnSignal&) = delete;

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }

  /// 128 plus the number of the first signal.
  [[nodiscard]] static int exit_status();

 private:
  std::stop_source source_;
  std::thread watcher_;
};

}  // namespace troupe
