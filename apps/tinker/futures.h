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

/// Each lane has its own queue limits, so that a flood of sampling requests cannot starve training.
enum class Lane : std::uint8_t { training, sampling };

/// What the server remembers of a request.
struct Receipt {
  std::size_t fingerprint = 0;  ///< A hash of the content, so a retry has the same one.
  Lane lane = Lane::training;
  std::int64_t bytes = 0;  ///< The size of the request plus that of its result.
};

struct Backlog {
  std::int64_t requests = 0;         ///< Requests that have no result yet.
  std::int64_t bytes = 0;            ///< The size of those requests.
  std::int64_t unclaimed_bytes = 0;  ///< The size of the results that no client has fetched.
};

/// The results that clients poll for. Times are seconds on any one clock.
class Futures {
 public:
  /// Called with null if the result did not come in time.
  using Waiter = std::function<void(const Result*)>;

  /// The SDK waits 45 s for an answer.
  static constexpr double poll_seconds = 30;
  /// How long a delivered result is kept, in case the response was lost.
  static constexpr double delivered_seconds = 120;

  /// `unclaimed_seconds` is how long a result waits for its first poll. Delivered results are dropped early, oldest
  /// first, once they take more than `delivered_bytes`.
  explicit Futures(double unclaimed_seconds, std::int64_t delivered_bytes = INT64_MAX)
      : unclaimed_seconds_(unclaimed_seconds), most_delivered_bytes_(delivered_bytes) {}

  /// True for a retry. Throws InputError if `id` was opened with another fingerprint.
  [[nodiscard]] bool is_open(const std::string& id, const Receipt& receipt) const;

  /// An id that starts with `prefix`, was opened with the same fingerprint, and that nobody has polled for.
  [[nodiscard]] std::optional<std::string> unclaimed(const std::string& prefix, const Receipt& receipt) const;

  /// The id must be new. The returned callback sets the result; later calls to it are ignored.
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
