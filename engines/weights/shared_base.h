#pragma once

#include <cstdint>
#include <memory>

#include "engines/weights/model_weights.h"
#include "engines/weights/sharding.h"

namespace troupe {

/// The source's weights without its adapter, never to be trained. While anyone in the process holds them, all who ask
/// get the same tensors, and a critic gets the policy's layers. Safe on any thread.
std::shared_ptr<const ModelWeights> shared_base(const ModelSource& source,
                                                const std::shared_ptr<const ModelLayout>& layout, Placement placement,
                                                std::uint64_t seed, Sharding sharding = {});

/// The model as the source has it: the shared base, with the source's adapter if there is one.
std::shared_ptr<const NamedWeights> frozen_weights(const ModelSource& source,
                                                   const std::shared_ptr<const ModelLayout>& layout,
                                                   Placement placement, std::uint64_t seed, Sharding sharding = {});

}  // namespace troupe
