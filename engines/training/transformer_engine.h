#pragma once

#include <memory>

#include "engines/training/training_engine.h"

namespace troupe {

/// DDP: each tensor-parallel group holds the whole model, its gradient and its optimiser state.
std::shared_ptr<TrainingEngine> make_replicated_engine(const TrainingEngineSettings& settings);

/// FSDP: the data-parallel ranks shard all three, and all-gather the weights a layer at a time.
std::shared_ptr<TrainingEngine> make_sharded_engine(const TrainingEngineSettings& settings);

}  // namespace troupe
