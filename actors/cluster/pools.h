#pragma once

#include <cstdint>

#include "actors/generator.h"
#include "actors/reward.h"
#include "messages/cluster.h"

namespace troupe {

/// Adds a worker, or takes it away. What it had not answered goes to the others, or waits for one.
template <class Worker>
using Pool = typename Worker::template extend<Tell<Member, Worker>, Tell<Member>>;

/// Each group goes whole to the generator with the least to do, up to `capacity` responses. The weights reach the
/// generators by another way.
Pool<GeneratorActor> spawn_generator_pool(caf::actor_system& system, std::int64_t capacity);

/// `capacity` is in groups.
Pool<RewardActor> spawn_reward_pool(caf::actor_system& system, std::int64_t capacity);

}  // namespace troupe
