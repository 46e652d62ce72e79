#pragma once

#include <memory>
#include <string>

#include "engines/training/training_engine.h"

namespace troupe {

/// A server's base model, frozen. It makes the clients' models with the same `engine` and settings, and keeps in memory
/// the weights that their adapters share.
std::shared_ptr<TrainingEngine> make_model_host(const std::string& engine, const TrainingEngineSettings& settings);

}  // namespace troupe
