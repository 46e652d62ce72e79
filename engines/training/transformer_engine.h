#pragma once

#include <memory>

#include "engines/training/training_engine.h"

namespace troupe {

/// Each tensor-parallel team holds the whole model, its gradient and its optimiser state.
std::shared_ptr<TrainingEngine> make_replicated_engine(const TrainingEngineSettings& settings);

/// The teams split all of those between them, and gather the weights a layer at a time.
std::shared_ptr<TrainingEngine> make_sharded_engine(const TrainingEngineSettings& settings);

}  // namespace troupe
