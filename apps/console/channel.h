#pragma once

#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "actors/runtime/worker.h"
#include "engines/support/stopwatch.h"
#include "pipelines/monitor/run_link.h"

namespace troupe::console {

/// The state of a periodic request. At most one is in flight.
struct Poll {
  bool waiting = false;
  std::optional<Stopwatch> answered;
  std::string problem;  ///< Why the last try failed.

  [[nodiscard]] bool due(double seconds) const {
    return !waiting && (!answered || answered->seconds() >= (problem.empty() ? seconds : 1.0));
  }
};

/// Sends requests to a run on a background thread, so that the UI stays responsive even if the run hangs.
class Channel {
 public:
  explicit Channel(RunLink link) : link_(std::move(link)) {}
  ~Channel() { worker_.stop(); }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  /// `question` runs on the background thread. A later `deliver` passes its result to `take`.
  template <class Ask, class Take>
  void ask(Poll& poll, const Ask& question, const Take& take) {
    poll.waiting = true;
    worker_.post([this, &poll, question, take] {
      try {
        worker_.hand_back([this, &poll, take, answer = question(link_)]() mutable {
          settle(poll, "");
          take(std::move(answer));
        });
      } catch (const std::exception& error) {
        worker_.hand_back([this, &poll, problem = std::string(error.what())] { settle(poll, problem); });
      }
    });
  }

  /// Runs the callbacks of finished requests, and returns whether there were any.
  bool deliver() {
    worker_.run_handed_back();
    return std::exchange(delivered_, false);
  }

 private:
  void settle(Poll& poll, const std::string& problem) {
    poll = {.answered = Stopwatch(), .problem = problem};
    delivered_ = true;
  }

  RunLink link_;
  bool delivered_ = false;
  Worker worker_{[] {}};
};

}  // namespace troupe::console
