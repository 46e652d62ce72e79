#include <caf/actor_system.hpp>

#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "actors/cluster/broadcast.h"
#include "actors/runtime/engine_actor.h"
#include "engines/weight_sync/tensor_exchange.h"

namespace troupe {
namespace {

using Tensors = ReceiverSettings::Tensors;
using Age = std::pair<std::int64_t, Version>;  ///< Orders versions across restarts: (incarnation, version).

/// The versions that this process has fetched.
class Versions {
 public:
  explicit Versions(ReceiverSettings settings) : settings_(std::move(settings)) {}

  WeightSnapshot receive(const WeightOffer& offer) {
    const Age age{offer.incarnation, offer.version};
    if (kept_.empty() || newest_ != age) {
      const auto source = [&](TransferType type) { return settings_.exchange->claim(offer.source, {.type = type}); };
      kept_.push_back(settings_.bf16 ? settings_.prepare(source(TransferType::bf16))
                                     : exact(age, source(TransferType::fp32)));
      newest_ = age;
      if (kept_.size() > settings_.versions_kept) kept_.pop_front();
    }
    return {.version = offer.version, .tensors = kept_.back(), .incarnation = offer.incarnation};
  }

  /// Reads `source` only if this process no longer holds that version.
  Tensors exact(Age age, const Tensors& source) {
    std::erase_if(exact_, [](const auto& entry) { return entry.second.expired(); });
    Tensors tensors = exact_[age].lock();
    if (!tensors) exact_[age] = tensors = settings_.prepare(source);
    return tensors;
  }

 private:
  ReceiverSettings settings_;
  Age newest_;
  std::deque<Tensors> kept_;
  std::map<Age, std::weak_ptr<const NamedTensors>> exact_;
};

class WeightReceiver final : public EngineActor<ReceiverActor> {
 public:
  WeightReceiver(caf::actor_config& config, GeneratorActor generator, BroadcasterActor broadcaster,
                 const ReceiverSettings& settings)
      : EngineActor(config, role::generator),
        generator_(std::move(generator)),
        broadcaster_(std::move(broadcaster)),
        exchange_(settings.exchange),
        versions_(settings) {}

  behavior_type make_behavior() override {
    return {
        [this](GenerateRequest& message) -> caf::result<SampledGroup> {
          if (!message.pinned) return delegate(generator_, std::move(message));
          auto promise = make_response_promise<SampledGroup>();
          early_.push_back({std::move(message), promise});
          admit_pinned();
          return promise;
        },
        [this](WeightSnapshot& weights) { return delegate(generator_, std::move(weights)); },
        [this](PartialsRequest message) { return delegate(generator_, message); },
        [this](UsageRequest message) { return delegate(generator_, message); },
        [this](StatusRequest message) { return delegate(generator_, message); },
        [this](const WeightOffer& offer) { return compute("receiving", [this, offer] { return receive(offer); }); },
        on_handed_back(),
    };
  }

  void on_exit() override {
    EngineActor::on_exit();
    early_.clear();
    generator_ = nullptr;
    broadcaster_ = nullptr;
  }

 private:
  struct Pinned {
    GenerateRequest request;
    caf::typed_response_promise<SampledGroup> promise;
  };

  TensorsAddress receive(const WeightOffer& offer) {
    const WeightSnapshot weights = versions_.receive(offer);
    worker().hand_back([this, weights] {
      received_ = {weights.incarnation, weights.version};
      send(broadcaster_, weights);
      admit_pinned();
    });
    return exchange_->offer(weights.tensors, Hold::while_alive);
  }

  /// A request waits for the broadcast of its version, which usually spares the trainer a transfer.
  void admit_pinned() {
    for (Pinned& group : std::exchange(early_, {})) {
      const Age age{group.request.incarnation, group.request.pinned->version};
      if (age > received_) {
        early_.push_back(std::move(group));
      } else {
        worker().post([this, age, admitted = std::move(group)]() mutable { fetch_pinned(age, std::move(admitted)); });
      }
    }
  }

  void fetch_pinned(Age age, Pinned group) {
    caf::error error;
    try {
      // Every request of a lost version would otherwise wait for its own timeout.
      if (age.first <= lost_incarnation_) throw TransferError("the pinned weights could not be fetched");
      group.request.pinned->tensors = versions_.exact(age, group.request.pinned->tensors);
    } catch (const TransferError&) {
      lost_incarnation_ = std::max(lost_incarnation_, age.first);
      error = to_error(role::generator, std::current_exception());
    } catch (...) {
      error = to_error(role::generator, std::current_exception());
    }
    worker().hand_back([this, error, fetched = std::move(group)]() mutable {
      if (error) {
        fetched.promise.deliver(error);
      } else {
        fetched.promise.delegate(generator_, std::move(fetched.request));
      }
    });
  }

  GeneratorActor generator_;
  BroadcasterActor broadcaster_;
  std::shared_ptr<TensorExchange> exchange_;
  Age received_{-1, -1};
  std::vector<Pinned> early_;

  // Used only on the worker thread.
  Versions versions_;
  std::int64_t lost_incarnation_ = -1;  ///< One failed transfer sends the run back to a checkpoint.
};

}  // namespace

ReceiverActor spawn_weight_receiver(caf::actor_system& system, const GeneratorActor& generator,
                                    const BroadcasterActor& broadcaster, const ReceiverSettings& settings) {
  return system.spawn<WeightReceiver>(generator, broadcaster, settings);
}

}  // namespace troupe
