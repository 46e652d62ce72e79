#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "actors/generator.h"
#include "messages/cluster.h"

/// How weights reach the generators of a cluster.
namespace troupe {

class TensorExchange;

/// Passes a delivery on to its generator. It answers with an error if that one is lost.
using DeliveryActor = caf::typed_actor<Ask<Delivery, TensorsAddress>>;

/// The broadcaster of a cluster. It says who fetches from whom, and holds no weights, so a new one loses nothing.
using ClusterBroadcasterActor = caf::typed_actor<Tell<WeightOffer>, Tell<Recipients>, AskStatus>;

ClusterBroadcasterActor spawn_cluster_broadcaster(caf::actor_system& system, const DeliveryActor& proxy);

/// A generator as other processes see it. It answers an offer, once it has fetched it, with its own.
using ReceiverActor = GeneratorActor::extend<Ask<WeightOffer, TensorsAddress>>;

struct ReceiverSettings {
  using Tensors = std::shared_ptr<const NamedTensors>;

  std::shared_ptr<TensorExchange> exchange;
  std::function<Tensors(const Tensors&)> prepare;  ///< As InferenceEngine's.
  bool bf16 = false;                               ///< For offers. Pinned weights are always exact.
  std::size_t versions_kept = 1;                   ///< For requests that will pin them.
};

/// Fetches weights, offered or pinned, on a thread of its own while `generator` samples, and publishes each offered
/// version whole to `broadcaster`, which is the generator's.
ReceiverActor spawn_weight_receiver(caf::actor_system& system, const GeneratorActor& generator,
                                    const BroadcasterActor& broadcaster, const ReceiverSettings& settings);

}  // namespace troupe
