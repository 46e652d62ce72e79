#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "actors/generator.h"
#include "messages/cluster.h"

/// How weights reach the generators of a cluster.
namespace troupe {

class TensorExchange;

/// Passes a delivery on to its generator. The answer is an error if that generator is lost.
using DeliveryActor = caf::typed_actor<Ask<Delivery, TensorsAddress>>;

/// The broadcaster of a cluster. It decides where each generator fetches from, and holds no weights, so a restart loses
/// nothing.
using ClusterBroadcasterActor = caf::typed_actor<Tell<WeightOffer>, Tell<Recipients>, AskStatus>;

ClusterBroadcasterActor spawn_cluster_broadcaster(caf::actor_system& system, const DeliveryActor& proxy);

/// A generator as other processes see it. It fetches the weights of a WeightOffer, and answers with the address at
/// which it serves them to other generators.
using ReceiverActor = GeneratorActor::extend<Ask<WeightOffer, TensorsAddress>>;

struct ReceiverSettings {
  using Tensors = std::shared_ptr<const NamedTensors>;

  std::shared_ptr<TensorExchange> exchange;
  std::function<Tensors(const Tensors&)> prepare;  ///< As InferenceEngine::prepare.
  /// Fetches broadcast weights in bf16. Pinned weights are always exact.
  bool bf16 = false;
  std::size_t versions_kept = 1;  ///< Recent versions to keep, for requests that will pin them.
};

/// Fetches weights, offered or pinned, on a thread of its own while `generator` samples, and publishes each offered
/// version, once it is complete, to the generator's local `broadcaster`.
ReceiverActor spawn_weight_receiver(caf::actor_system& system, const GeneratorActor& generator,
                                    const BroadcasterActor& broadcaster, const ReceiverSettings& settings);

/// What the broadcast tells the supervisor: each version that is published, and a generator that keeps failing.
using BroadcastListener = caf::typed_actor<Tell<Installed>, Tell<NodeFailure>>;

using BroadcastProxyActor = BroadcasterActor::extend<
    // An offer without a source withdraws the current one. Later offers from an earlier incarnation are then ignored.
    Tell<WeightOffer>,
    // Attaches a new broadcaster, which is sent the recipients and the current offer.
    Tell<Subscribe, ClusterBroadcasterActor>,
    // Adds a generator that is ready, and removes one whose node is gone.
    Tell<Recipient, ReceiverActor>, Tell<Member>, Ask<Delivery, TensorsAddress>>;

/// The broadcaster as the controller sees it. Nodes talk only to the controller's process, so this stands between the
/// controller, the cluster's broadcaster and the generators. The weights that it is sent stay in the trainers'
/// processes, so it takes no WeightSubscriber.
BroadcastProxyActor spawn_broadcast_proxy(caf::actor_system& system, const BroadcastListener& supervisor);

}  // namespace troupe
