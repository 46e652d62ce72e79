#pragma once

#include <cstdint>

#include "actors/generator.h"
#include "actors/reward.h"
#include "messages/cluster.h"

namespace troupe {

/// A worker's interface, with messages that add and remove a worker. The unanswered requests of a removed worker go to
/// the others, or wait for a new one.
template <class Worker>
using Pool = typename Worker::template extend<Tell<Member, Worker>, Tell<Member>>;

/// Each group goes whole to the generator with the least to do, up to `capacity` responses. Weights do not pass through
/// the pool.
Pool<GeneratorActor> spawn_generator_pool(caf::actor_system& system, std::int64_t capacity);

/// `capacity` is in groups.
Pool<RewardActor> spawn_reward_pool(caf::actor_system& system, std::int64_t capacity);

}  // namespace troupe
