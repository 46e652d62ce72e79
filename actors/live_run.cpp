#include "actors/live_run.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

namespace troupe {

RunStatus LiveRun::status() const {
  const std::scoped_lock lock(status_mutex_);
  return status_;
}

OrderReply LiveRun::steer(const Order& order) {
  const std::scoped_lock lock(steering_mutex_);
  return steering_ ? steering_(order) : OrderReply{.text = "the run takes no orders while it is " + status().state};
}

void LiveRun::update(const std::function<void(RunStatus&)>& change) {
  const std::scoped_lock lock(status_mutex_);
  change(status_);
}

void LiveRun::report(const WorkerStatus& worker) {
  const std::scoped_lock lock(status_mutex_);
  const auto found = std::ranges::find_if(status_.workers, [&](const WorkerStatus& known) {
    return known.role == worker.role && known.rank == worker.rank;
  });
  if (found == status_.workers.end()) {
    status_.workers.push_back(worker);
  } else {
    *found = worker;
  }
}

void LiveRun::set_steering(Steering steering) {
  const std::scoped_lock lock(steering_mutex_);
  steering_ = std::move(steering);
}

const std::string& host_name() {
  static const std::string name = [] {
    std::array<char, 256> buffer{};
    return std::string(::gethostname(buffer.data(), buffer.size() - 1) == 0 ? buffer.data() : "localhost");
  }();
  return name;
}

}  // namespace troupe
