
#include <caf/actor_system.hpp>
#include <caf/response_promise.hpp>
#include <caf/typed_event_based_actor.hpp>

#include <map>
#include <utility>

#include "actors/cluster/broadcast.h"
#include "engines/weight_sync/tensor_exchange.h"

namespace troupe {
namespace {

/// This many failed transfers take longer than detecting a frozen trainer, so the generator is not blamed for it.
constexpr int max_failures = 8;

class BroadcastProxy final : public BroadcastProxyActor::base {
 public:
  BroadcastProxy(caf::actor_config& config, BroadcastListener supervisor)
      : BroadcastProxyActor::base(config), supervisor_(std::move(supervisor)) {}

  behavior_type make_behavior() override {
    return {
        [this](WeightSnapshot& weights) { publish(std::move(weights)); },
        [](Subscribe, const WeightSubscriber&) -> caf::result<void> { return caf::sec::unexpected_message; },
        [this](StatusRequest) { return RoleStatus{.activity = "passing versions on", .version = newest_.version}; },
        [this](const WeightOffer& withdrawal) {
          newest_ = {};
          announce(withdrawal);
        },
        [this](Subscribe, const ClusterBroadcasterActor& broadcaster) {
          broadcaster_ = broadcaster;
          announce_recipients();
          announce(offer_);
        },
        [this](const Recipient& recipient, const ReceiverActor& receiver) {
          generators_[recipient.node] = {.host = recipient.host, .receiver = receiver};
          announce_recipients();
        },
        [this](Member gone) {
          if (generators_.erase(gone.node) > 0) announce_recipients();
        },
        [this](const Delivery& delivery) { return deliver(delivery); },
    };
  }

  void on_exit() override {
    supervisor_ = nullptr;
    broadcaster_ = nullptr;
    generators_.clear();
    newest_ = {};
  }

 private:
  struct Generator {
    std::string host;
    ReceiverActor receiver;
    int failures = 0;  ///< Consecutive failed transfers of the newest version.
  };

  void publish(WeightSnapshot weights) {
    if (weights.incarnation < offer_.incarnation) return;
    newest_ = std::move(weights);
    send(supervisor_, Installed{newest_.version});
    announce({.incarnation = newest_.incarnation,
              .version = newest_.version,
              .source = TensorExchange::origin_of(*newest_.tensors).value()});
  }

  void announce(const WeightOffer& offer) {
    offer_ = offer;
    for (auto& [node, generator] : generators_) generator.failures = 0;
    if (broadcaster_) send(broadcaster_, offer_);
  }

  void announce_recipients() {
    Recipients recipients;
    for (const auto& [node, generator] : generators_) recipients.generators.push_back({node, generator.host});
    if (broadcaster_) send(broadcaster_, std::move(recipients));
  }

  caf::result<TensorsAddress> deliver(const Delivery& delivery) {
    const auto found = generators_.find(delivery.node);
    if (found == generators_.end()) return caf::sec::request_receiver_down;
    auto promise = make_response_promise<TensorsAddress>();
    request(found->second.receiver, caf::infinite, delivery.offer)
        .then([promise](TensorsAddress& held) mutable { promise.deliver(std::move(held)); },
              [this, promise, delivery](caf::error& error) mutable {
                note_failure(delivery, error);
                promise.deliver(std::move(error));
              });
    return promise;
  }

  void note_failure(const Delivery& delivery, const caf::error& error) {
    const auto found = generators_.find(delivery.node);
    if (found == generators_.end() || delivery.offer != offer_ || ++found->second.failures < max_failures) return;
    send(supervisor_, NodeFailure{.node = delivery.node, .cause = to_failure(system(), role::generator, error).cause});
  }

  BroadcastListener supervisor_;
  ClusterBroadcasterActor broadcaster_;
  std::map<std::int64_t, Generator> generators_;
  WeightSnapshot newest_;  ///< Held so that the offered tensors stay available.
  WeightOffer offer_;
};

}  // namespace

BroadcastProxyActor spawn_broadcast_proxy(caf::actor_system& system, const BroadcastListener& supervisor) {
  return system.spawn<BroadcastProxy>(supervisor);
}

}  // namespace troupe
