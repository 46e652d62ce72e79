#include "actors/runtime/stall_alarm.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace troupe {
namespace {

constexpr int max_listed_workers = 8;

bool knows_its_stall(const WorkerStatus& worker) {
  return worker.state == "running" && !worker.work.stall.empty();
}

std::string describe_busy_workers(const RunStatus& status) {
  std::string text;
  int busy = 0;
  for (const WorkerStatus& worker : status.workers) {
    const bool runs = worker.state == "running";
    if (worker.role == role::controller || (runs && worker.work.pending == 0)) continue;
    if (++busy > max_listed_workers) continue;
    text +=
        fmt::format("; {} {} on {}: {}", worker.role, worker.rank, worker.host,
                    runs ? fmt::format("{} for {:.0f} s", worker.work.activity, worker.work.seconds) : worker.state);
  }
  return busy > max_listed_workers ? fmt::format("{}; and {} more", text, busy - max_listed_workers) : text;
}

}  // namespace

StallAlarm::Finding StallAlarm::check(const RunStatus& status) {
  const auto controller = std::ranges::find(status.workers, std::string(role::controller), &WorkerStatus::role);
  if (controller == status.workers.end() || status.state == "paused") return {};
  const RoleStatus& work = controller->work;
  if (work.seconds < waited_) {
    if (!std::exchange(explained_, false)) longest_wait_ = std::max(longest_wait_, waited_);
    announced_at_ = 0.0;
  }
  waited_ = work.seconds;
  const auto stalled = std::ranges::find_if(status.workers, knows_its_stall);
  if (stalled != status.workers.end() && waited_ >= least_explained_seconds) {
    explained_ = true;
    const bool is_new = waited_ >= 2 * announced_at_;
    if (is_new) announced_at_ = std::max(waited_, least_seconds);
    return {.text = fmt::format("stalled on {}: {}", stalled->host, stalled->work.stall), .is_news = is_new};
  }
  if (waited_ < std::max(least_seconds, 2 * longest_wait_)) return {};
  const bool is_news = waited_ >= 2 * announced_at_;
  if (is_news) announced_at_ = waited_;
  return {.text = fmt::format("for {:.0f} s the controller has been {}{}", waited_, work.activity,
                              describe_busy_workers(status)),
          .is_news = is_news};
}

}  // namespace troupe
