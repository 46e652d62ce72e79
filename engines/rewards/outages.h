#pragma once

#include <chrono>
#include <list>
#include <mutex>
#include <optional>
#include <string>

namespace troupe {

/// The groups that wait for a service to come back. Safe to share between threads.
class Outages {
 public:
  /// One group's wait, which others can see from its first `pause` on.
  class Wait {
   public:
    explicit Wait(Outages& outages) : outages_(outages) {}
    ~Wait();
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;

    /// Counts a failed try that took `seconds`, then sleeps before the next: at least `least`, if that much of the time
    /// limit is left. Returns false at once if no time is left. Throws Interrupted.
    bool pause(const std::string& cause, double seconds, std::chrono::seconds least);

    [[nodiscard]] double seconds() const { return seconds_; }

   private:
    Outages& outages_;
    std::optional<std::list<std::string>::iterator> entry_;
    double seconds_ = 0.0;  ///< Summed from tries and pauses, so that a suspended run does not use up its time.
    double back_off_ = 0.2;
  };

  explicit Outages(double limit_seconds) : limit_seconds_(limit_seconds) {}

  [[nodiscard]] double limit_seconds() const { return limit_seconds_; }

  /// The longest wait's cause; empty if no group waits.
  [[nodiscard]] std::string cause() const;

 private:
  double limit_seconds_;
  mutable std::mutex mutex_;
  std::list<std::string> causes_;
};

}  // namespace troupe
