#include "pipelines/monitor/activity.h"

#include <algorithm>
#include <cmath>

namespace troupe {
namespace {

/// "Recent" is a decaying mean over about this many seconds or this many steps, whichever is longer.
constexpr double recent_seconds = 5.0;
constexpr double recent_steps = 3.0;

/// Takes at most a second from `undrawn`.
double draw(double& undrawn) {
  const double share = std::clamp(undrawn, 0.0, 1.0);
  undrawn -= share;
  return share;
}

std::uint8_t whole_percent(double share) {
  return static_cast<std::uint8_t>(std::lround(100.0 * share));
}

double value_or_zero(const Metrics& metrics, const std::string& name) {
  const auto found = metrics.find(name);
  return found != metrics.end() && std::isfinite(found->second) ? found->second : 0.0;
}

}  // namespace

void Activity::add_step(const Metrics& metrics, std::int64_t step, std::span<const TrainedSample> samples) {
  for (const TrainedSample& sample : samples) {
    const Response& response = sample.response;
    for (std::size_t token = 0; token < response.versions.size(); ++token) {
      if (!response.mask.empty() && response.mask[token] == 0) continue;
      const Version version = response.versions[token];
      const auto age = static_cast<std::size_t>(std::clamp<std::int64_t>(step - 1 - version, 0, max_staleness));
      if (age >= timeline_.staleness.size()) timeline_.staleness.resize(age + 1);
      ++timeline_.staleness[age];
    }
  }
  undrawn_[Timeline::sync_lane] += value_or_zero(metrics, "time/weight_sync");
  if (const double saving = value_or_zero(metrics, "time/checkpoint"); saving > 0.0) {
    undrawn_[Timeline::checkpoint_lane] += saving;
  }

  if (std::exchange(was_paused_, false)) return;  // Its times may include the pause.
  const double kept = std::exp(-std::min(value_or_zero(metrics, "time/step") / recent_seconds, 1.0 / recent_steps));
  pace_steps_ = kept * pace_steps_ + 1.0;
  for (auto& [name, sum] : pace_) sum *= kept;
  for (const auto& [name, value] : metrics) {
    if ((name.starts_with("time/") || name.starts_with("tokens/")) && std::isfinite(value)) pace_[name] += value;
  }
}

void Activity::look(const RunStatus& status, double now) {
  const double passed = now - std::exchange(looked_at_, now);
  const bool runs = status.state == "running";
  const double kept = std::exp(-passed / std::max(recent_seconds, recent_steps * step_seconds()));
  was_paused_ = was_paused_ || status.state == "paused";
  if (runs) recent_seconds_ = kept * recent_seconds_ + passed;
  for (const WorkerStatus& report : status.workers) {
    Worker& worker = workers_[{report.role, report.rank}];
    // A restarted worker counts from zero again.
    const double total = report.work.busy_seconds;
    const double worked = std::max(0.0, total - std::exchange(worker.reported, total));
    worker.undrawn += worked;
    if (runs) worker.recent = kept * worker.recent + worked;
  }
  drawn_until_ = std::max(drawn_until_, now - max_seconds);
  while (drawn_until_ + 1.0 <= now) {
    add_second(status);
    drawn_until_ += 1.0;
  }
}

Pulse Activity::pulse(RunStatus status) const {
  Pulse pulse{.status = std::move(status), .seconds = looked_at_};
  for (const WorkerStatus& report : pulse.status.workers) {
    const auto found = workers_.find({report.role, report.rank});
    const bool known = found != workers_.end() && recent_seconds_ > 0.0;
    pulse.busy.push_back(known ? std::min(1.0, found->second.recent / recent_seconds_) : 0.0);
  }
  for (const auto& [name, sum] : pace_) pulse.pace[name] = sum / pace_steps_;
  return pulse;
}

void Activity::add_second(const RunStatus& status) {
  struct Role {
    double busy = 0.0;
    std::int64_t workers = 0;
    std::int64_t running = 0;
  };
  std::map<std::string, Role> roles;
  for (const WorkerStatus& report : status.workers) ++roles[report.role].workers;
  roles.erase(role::controller);
  roles.erase(role::broadcaster);

  const std::size_t known_seconds = timeline_.steps.size();
  timeline_.steps.push_back(status.step);
  const auto put = [&](const std::string& name, double share, bool running) {
    std::vector<std::uint8_t>& lane = timeline_.lanes[name];
    lane.resize(known_seconds);
    const bool rests = status.state == "paused" && whole_percent(share) == 0;
    const bool starts = status.state == "starting";
    lane.push_back(!running && !starts ? Timeline::down : rests ? Timeline::paused : whole_percent(share));
  };
  for (const WorkerStatus& report : status.workers) {
    const auto found = roles.find(report.role);
    if (found == roles.end()) continue;
    Role& sum = found->second;
    const double share = draw(workers_[{report.role, report.rank}].undrawn);
    const bool running = report.state == "running";
    sum.busy += share;
    sum.running += running ? 1 : 0;
    if (sum.workers > 1 && report.rank < max_worker_lanes) {
      put(report.role + " " + std::to_string(report.rank), share, running);
    }
  }
  for (const auto& [name, sum] : roles) put(name, sum.busy / static_cast<double>(sum.workers), sum.running > 0);
  for (auto& [name, seconds] : undrawn_) put(name, draw(seconds), true);

  const std::ptrdiff_t excess = timeline_.steps.size() > max_seconds ? 1 : 0;
  for (auto& [name, lane] : timeline_.lanes) {
    lane.resize(timeline_.steps.size(), Timeline::down);
    lane.erase(lane.begin(), lane.begin() + excess);
  }
  timeline_.steps.erase(timeline_.steps.begin(), timeline_.steps.begin() + excess);
}

double Activity::step_seconds() const {
  return pace_steps_ > 0.0 ? value_or_zero(pace_, "time/step") / pace_steps_ : 0.0;
}

}  // namespace troupe
