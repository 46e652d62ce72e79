#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pipelines/serve/results.h"

namespace troupe::tinker {

/// The results that clients poll for. Times are seconds on any one clock.
class Futures {
 public:
  /// Given null if the result did not come in time.
  using Waiter = std::function<void(const Result*)>;

  /// The SDK waits 45 s for an answer.
  static constexpr double poll_seconds = 30;
  /// The answer may have been lost on its way.
  static constexpr double delivered_seconds = 120;

  /// `unclaimed_seconds` is how long a result waits for its first poll.
  explicit Futures(double unclaimed_seconds) : unclaimed_seconds_(unclaimed_seconds) {}

  /// True for a retry. Throws InputError if `id` was opened with another fingerprint.
  [[nodiscard]] bool is_open(const std::string& id, const std::string& fingerprint) const;

  /// The id must be new. Only the first result that the returned function is given counts.
  OnResult open(const std::string& id, const std::string& fingerprint);

  /// False if the id is unknown, or forgotten.
  [[nodiscard]] bool wait(const std::string& id, Waiter waiter);

  /// Ends old polls and forgets old results.
  void advance_to(double now);

  [[nodiscard]] std::int64_t pending() const { return pending_; }

 private:
  struct Poll {
    double deadline = 0;
    Waiter waiter;
  };

  struct Future {
    std::string fingerprint;
    std::optional<Result> result;
    double forget_at = 0;
    std::vector<Poll> polls;
  };

  void deliver(Future& future) const;

  double unclaimed_seconds_;
  double now_ = 0;
  std::map<std::string, Future> futures_;
  std::int64_t pending_ = 0;
};

}  // namespace troupe::tinker
