#pragma once

#include <memory>

#include "engines/training/training_engine.h"

namespace troupe {

/// Holds the whole model, its gradient and its optimiser state on one device.
std::shared_ptr<TrainingEngine> make_replicated_engine(const TrainingEngineSettings& settings);

}  // namespace troupe
