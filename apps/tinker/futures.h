#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pipelines/serve/results.h"

namespace troupe::tinker {

/// Each has its own room, so that a flood of samples cannot keep training out.
enum class Lane : std::uint8_t { training, sampling };

/// What is remembered of a request.
struct Receipt {
  std::size_t fingerprint = 0;  ///< Of its content, so a retry has the same.
  Lane lane = Lane::training;
  std::int64_t bytes = 0;  ///< That it takes, with the result that it asks for.
};

struct Backlog {
  std::int64_t requests = 0;         ///< That have no result yet.
  std::int64_t bytes = 0;            ///< Of those.
  std::int64_t unclaimed_bytes = 0;  ///< Of the results that nobody has been given.
};

/// The results that clients poll for. Times are seconds on any one clock.
class Futures {
 public:
  /// Given null if the result did not come in time.
  using Waiter = std::function<void(const Result*)>;

  /// The SDK waits 45 s for an answer.
  static constexpr double poll_seconds = 30;
  /// The answer may have been lost on its way.
  static constexpr double delivered_seconds = 120;

  /// `unclaimed_seconds` is how long a result waits for its first poll. Those that have been delivered are forgotten
  /// early, the oldest first, once they take more than `delivered_bytes`.
  explicit Futures(double unclaimed_seconds, std::int64_t delivered_bytes = INT64_MAX)
      : unclaimed_seconds_(unclaimed_seconds), most_delivered_bytes_(delivered_bytes) {}

  /// True for a retry. Throws InputError if `id` was opened with another fingerprint.
  [[nodiscard]] bool is_open(const std::string& id, const Receipt& receipt) const;

  /// An id that starts with `prefix`, was opened with the same fingerprint, and that nobody has polled for.
  [[nodiscard]] std::optional<std::string> unclaimed(const std::string& prefix, const Receipt& receipt) const;

  /// The id must be new. Only the first result that the returned function is given counts.
  OnResult open(const std::string& id, const Receipt& receipt);

  /// False if the id is unknown, or forgotten.
  [[nodiscard]] bool wait(const std::string& id, Waiter waiter);

  /// Ends old polls and forgets old results.
  void advance_to(double now);

  [[nodiscard]] Backlog backlog(Lane lane) const { return backlogs_.at(lane); }

 private:
  struct Poll {
    double deadline = 0;
    Waiter waiter;
  };

  struct Future {
    Receipt receipt;
    bool claimed = false;
    std::optional<Result> result;
    std::int64_t result_bytes = 0;
    bool delivered = false;
    double forget_at = 0;
    std::vector<Poll> polls;
  };

  void deliver(const std::string& id, Future& future);
  void uncount(const Future& future);

  double unclaimed_seconds_;
  std::int64_t most_delivered_bytes_;
  std::int64_t delivered_bytes_ = 0;
  std::deque<std::string> delivered_;  ///< The oldest first. Some may be forgotten already.
  double now_ = 0;
  std::map<std::string, Future> futures_;
  std::map<Lane, Backlog> backlogs_{{Lane::training, {}}, {Lane::sampling, {}}};
};

}  // namespace troupe::tinker
