#include "actors/watcher.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <utility>

#include "actors/runtime/protocol.h"
#include "actors/runtime/stall_alarm.h"
#include "engines/support/host_name.h"

namespace troupe {
namespace {

constexpr std::chrono::milliseconds interval{250};

class Watcher final : public WatcherActor::base {
 public:
  Watcher(caf::actor_config& config, std::map<std::string, StatusActor> roles, LiveRun* live)
      : WatcherActor::base(config), roles_(std::move(roles)), live_(live) {}

  behavior_type make_behavior() override {
    look();
    return {[this](Tick) { look(); }};
  }

  void on_exit() override { roles_.clear(); }

 private:
  void look() {
    for (const auto& [role, actor] : roles_) {
      request(actor, caf::infinite, StatusRequest{})
          .then([this, name = role](const RoleStatus& work) { note(name, work); }, [](caf::error&) {});
    }
    delayed_send(this, interval, Tick{});
  }

  void note(const std::string& role, const RoleStatus& work) {
    live_->report({.role = role, .host = host_name(), .pid = ::getpid(), .state = "running", .work = work});
    if (role != role::controller) return;
    StallAlarm::Finding finding;
    live_->update([&](RunStatus& status) {
      status.step = std::max<std::int64_t>(0, work.version);
      finding = alarm_.check(status);
      status.stall = finding.text;
    });
    if (finding.is_news) spdlog::warn(finding.text);
  }

  std::map<std::string, StatusActor> roles_;
  LiveRun* live_;
  StallAlarm alarm_;
};

}  // namespace

WatcherActor spawn_watcher(caf::actor_system& system, const std::map<std::string, StatusActor>& roles, LiveRun& live) {
  return system.spawn<Watcher>(roles, &live);
}

}  // namespace troupe
