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

  /// Never waits. It is a quarter of a second old in one process, and a second old in a cluster.
  [[nodiscard]] RunStatus status() const;

  /// Waits only for the controller to take the order, not to carry it out.
  CommandReply steer(const Command& command);

  void update(const std::function<void(RunStatus&)>& change);

  /// Replaces the entry with that role and rank, or adds it.
  void report(const WorkerStatus& worker);

  /// `start` makes a controller, and returns the way to steer it. It is given the orders that a controller before it
  /// took and may not have carried out, and no order gets in between.
  void start_steering(const std::function<Steering(std::vector<Command>)>& start);

  /// Without steering, only a stop is taken.
  void end_steering();

  [[nodiscard]] std::stop_token stop_requested() const { return stop_.get_token(); }

 private:
  mutable std::mutex status_mutex_;
  RunStatus status_;
  std::mutex steering_mutex_;
  Steering steering_;
  std::vector<std::pair<std::int64_t, Command>> standing_;  ///< Each with the step at which it was taken.
  std::stop_source stop_;
};

/// This machine's name.
const std::string& host_name();

}  // namespace troupe
