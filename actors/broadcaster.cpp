#include "actors/broadcaster.h"

#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

namespace troupe {
namespace {

class Broadcaster final : public BroadcasterActor::base {
 public:
  explicit Broadcaster(caf::actor_config& config) : BroadcasterActor::base(config) {}

  behavior_type make_behavior() override {
    set_down_handler([this](const caf::down_msg& down) { subscriptions_.erase(down.source); });
    return {
        [this](WeightSnapshot& weights) { publish(std::move(weights)); },
        [this](Subscribe, const WeightSubscriber& subscriber) { subscribe(subscriber); },
        [this](StatusRequest) { return status(); },
    };
  }

  void on_exit() override {
    subscriptions_.clear();
    newest_ = {};
  }

 private:
  static constexpr Version none = -1;

  /// Orders versions across restarts of the trainers: (incarnation, version).
  using Age = std::pair<std::int64_t, Version>;
  static Age age_of(const WeightSnapshot& weights) { return {weights.incarnation, weights.version}; }

  struct Subscription {
    WeightSubscriber subscriber;
    Age sent{0, none};
    bool installing = false;
  };

  void publish(WeightSnapshot weights) {
    if (age_of(weights) <= age_of(newest_)) return;
    newest_ = std::move(weights);
    for (auto& [address, subscription] : subscriptions_) offer(subscription);
  }

  void subscribe(const WeightSubscriber& subscriber) {
    const auto [entry, is_new] = subscriptions_.try_emplace(subscriber.address(), Subscription{subscriber});
    if (is_new) monitor(subscriber);
    offer(entry->second);
  }

  void offer(Subscription& subscription) {
    if (subscription.installing || subscription.sent == age_of(newest_)) return;
    subscription.installing = true;
    subscription.sent = age_of(newest_);
    const caf::actor_addr address = subscription.subscriber.address();
    // A subscriber that fails is reported by whoever supervises it.
    request(subscription.subscriber, caf::infinite, newest_)
        .then([this, address](Installed) { on_installed(address); },
              [this, address](caf::error&) { subscriptions_.erase(address); });
  }

  void on_installed(const caf::actor_addr& address) {
    const auto found = subscriptions_.find(address);
    if (found == subscriptions_.end()) return;
    found->second.installing = false;
    offer(found->second);
  }

  [[nodiscard]] RoleStatus status() const {
    return {.activity = newest_.version == none ? "waiting for the first version"
                                                : "holding version " + std::to_string(newest_.version),
            .pending = std::ranges::count_if(subscriptions_, [](const auto& entry) { return entry.second.installing; }),
            .version = newest_.version};
  }

  WeightSnapshot newest_{.version = none};
  std::map<caf::actor_addr, Subscription> subscriptions_;
};

}  // namespace

BroadcasterActor spawn_broadcaster(caf::actor_system& system) {
  return system.spawn<Broadcaster>();
}

}  // namespace troupe
