#include "engines/training/training_engine.h"

#include "engines/training/transformer_engine.h"

namespace troupe {

Registry<TrainingEngine, TrainingEngineSettings>& training_engines() {
  static Registry<TrainingEngine, TrainingEngineSettings> registry(
      "training engine", {{"replicated", make_replicated_engine}, {"sharded", make_sharded_engine}});
  return registry;
}

}  // namespace troupe
