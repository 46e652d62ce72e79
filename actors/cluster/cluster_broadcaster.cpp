#include <caf/actor_system.hpp>
#include <caf/typed_event_based_actor.hpp>

#include <utility>

#include "actors/cluster/broadcast.h"
#include "actors/cluster/broadcast_plan.h"
#include "actors/runtime/protocol.h"
#include "engines/support/stopwatch.h"

namespace troupe {
namespace {

using TickingBroadcaster = ClusterBroadcasterActor::extend<Tell<Tick>>;

constexpr std::chrono::milliseconds interval{250};

class ClusterBroadcaster final : public TickingBroadcaster::base {
 public:
  ClusterBroadcaster(caf::actor_config& config, DeliveryActor proxy)
      : TickingBroadcaster::base(config), proxy_(std::move(proxy)) {}

  behavior_type make_behavior() override {
    send(this, Tick{});
    return {
        [this](const WeightOffer& offer) {
          plan_.publish(offer);
          deliver();
        },
        [this](const Recipients& recipients) {
          plan_.set_recipients(recipients);
          deliver();
        },
        [this](StatusRequest) { return status(); },
        [this](Tick) {
          deliver();
          delayed_send(this, interval, Tick{});
        },
    };
  }

  void on_exit() override { proxy_ = nullptr; }

 private:
  void deliver() {
    if (const bool sending = plan_.behind() > 0; sending != sending_) {
      const double lasted = std::exchange(activity_time_, {}).seconds();
      if (std::exchange(sending_, sending)) busy_seconds_ += lasted;
    }
    for (const Delivery& delivery : plan_.start(clock_.seconds())) {
      const auto finish = [this, delivery](const std::optional<TensorsAddress>& held) {
        plan_.finish(delivery, held, clock_.seconds());
        deliver();
      };
      request(proxy_, caf::infinite, delivery)
          .then([finish](const TensorsAddress& held) { finish(held); },
                [finish](caf::error&) { finish(std::nullopt); });
    }
  }

  [[nodiscard]] RoleStatus status() const {
    const Version version = plan_.version().value_or(-1);
    const double seconds = activity_time_.seconds();
    return {.activity = sending_ ? "sending version " + std::to_string(version) : "idle",
            .pending = plan_.behind(),
            .seconds = seconds,
            .busy_seconds = busy_seconds_ + (sending_ ? seconds : 0.0),
            .version = version};
  }

  DeliveryActor proxy_;
  BroadcastPlan plan_;
  Stopwatch clock_;
  Stopwatch activity_time_;
  bool sending_ = false;
  double busy_seconds_ = 0.0;
};

}  // namespace

ClusterBroadcasterActor spawn_cluster_broadcaster(caf::actor_system& system, const DeliveryActor& proxy) {
  return system.spawn<ClusterBroadcaster>(proxy);
}

}  // namespace troupe
