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

/// What the broadcast tells the supervisor: each version that is published, and a generator that keeps failing.
using BroadcastListener = caf::typed_actor<Tell<Installed>, Tell<NodeFailure>>;

using BroadcastProxyActor = BroadcasterActor::extend<
    // Without a source: withdraws the offer, and every later one of an earlier incarnation.
    Tell<WeightOffer>,
    // A new broadcaster, which is told all that the last one knew.
    Tell<Subscribe, ClusterBroadcasterActor>,
    // A generator that is ready, and one whose node is gone.
    Tell<Recipient, ReceiverActor>, Tell<Member>, Ask<Delivery, TensorsAddress>>;

/// The broadcaster as the controller sees it. Nodes talk only to the controller's process, so this stands between the
/// controller, the cluster's broadcaster and the generators. The weights that it is sent stay in the trainers'
/// processes, so it takes no WeightSubscriber.
BroadcastProxyActor spawn_broadcast_proxy(caf::actor_system& system, const BroadcastListener& supervisor);

}  // namespace troupe
