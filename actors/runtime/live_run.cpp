#include "actors/runtime/live_run.h"

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

bool replaces(const Command& later, const Command& earlier) {
  if (later.action == Action::resume) return earlier.action == Action::pause;
  return later.action == earlier.action && later.name == earlier.name;
}

}  // namespace

RunStatus LiveRun::status() const {
  const std::scoped_lock lock(status_mutex_);
  return status_;
}

CommandReply LiveRun::steer(const Command& command) {
  const std::scoped_lock lock(steering_mutex_);
  const RunStatus now = status();
  CommandReply reply{.text = "the run takes no commands while it is " + now.state};
  if (steering_) {
    reply = steering_(command);
  } else if (command.action == Action::stop && (now.state == "starting" || now.state == "recovering")) {
    reply = {.accepted = true, .text = "the run will stop, with nothing new to save"};
  }
  const bool passes =
      command.action == Action::evaluate || command.action == Action::suspend || command.action == Action::wake;
  if (!reply.accepted || passes) return reply;
  if (command.action == Action::stop) stop_.request_stop();
  std::erase_if(standing_, [&](const auto& entry) { return replaces(command, entry.second); });
  if (command.action != Action::resume) standing_.emplace_back(now.step, command);
  return reply;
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

void LiveRun::start_steering(const std::function<Steering(std::vector<Command>)>& start) {
  const std::scoped_lock lock(steering_mutex_);
  // Resuming from a later step shows that the requested checkpoint was saved.
  std::erase_if(standing_, [step = status().step](const auto& entry) {
    return entry.second.action == Action::checkpoint && entry.first < step;
  });
  std::vector<Command> commands;
  commands.reserve(standing_.size());
  for (const auto& [taken_at, command] : standing_) commands.push_back(command);
  steering_ = start(std::move(commands));
}

void LiveRun::end_steering() {
  const std::scoped_lock lock(steering_mutex_);
  steering_ = nullptr;
}

}  // namespace troupe
