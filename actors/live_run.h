#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "messages/steering.h"

namespace troupe {

/// A run as seen from outside its actors. Safe to share between threads.
class LiveRun {
 public:
  using Steering = std::function<OrderReply(const Order&)>;

  /// Never waits. It is a quarter of a second old in one process, and a second old in a cluster.
  [[nodiscard]] RunStatus status() const;

  /// Waits only for the controller to take the order, not to carry it out.
  OrderReply steer(const Order& order);

  void update(const std::function<void(RunStatus&)>& change);

  /// Replaces the entry with that role and rank, or adds it.
  void report(const WorkerStatus& worker);

  /// Without steering, orders are refused.
  void set_steering(Steering steering);

 private:
  mutable std::mutex status_mutex_;
  RunStatus status_;
  std::mutex steering_mutex_;
  Steering steering_;
};

/// This machine's name.
const std::string& host_name();

}  // namespace troupe
