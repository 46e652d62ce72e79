#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "messages/steering.h"

namespace troupe {

/// A run as seen from outside its actors. Safe to share between threads.
class LiveRun {
 public:
  using Steering = std::function<CommandReply(const Command&)>;

  /// Never waits. The status is up to a quarter of a second old in one process, and a second old in a cluster.
  [[nodiscard]] RunStatus status() const;

  /// Waits only for the controller to accept the command, not to carry it out.
  CommandReply steer(const Command& command);

  void update(const std::function<void(RunStatus&)>& change);

  /// Replaces the entry with that role and rank, or adds it.
  void report(const WorkerStatus& worker);

  /// `start` makes a controller, and returns the function that steers it. It is given the commands that an earlier
  /// controller accepted and may not have carried out. No new command gets in between.
  void start_steering(const std::function<Steering(std::vector<Command>)>& start);

  /// Until the next `start_steering`, only a stop is accepted.
  void end_steering();

  [[nodiscard]] std::stop_token stop_requested() const { return stop_.get_token(); }

 private:
  mutable std::mutex status_mutex_;
  RunStatus status_;
  std::mutex steering_mutex_;
  Steering steering_;
  std::vector<std::pair<std::int64_t, Command>> standing_;  ///< Each with the step at which it was accepted.
  std::stop_source stop_;
};

}  // namespace troupe
