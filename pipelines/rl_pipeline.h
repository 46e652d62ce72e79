#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <vector>

#include "actors/rl/run_data.h"
#include "actors/rl/settings.h"
#include "actors/run_observer.h"
#include "actors/run_outcome.h"

namespace troupe {

class InferenceEngine;
class Reward;
class TrainingEngine;

struct RlEngines {
  std::shared_ptr<InferenceEngine> inference;  ///< Needs no weights: it is sent the policy's.
  std::shared_ptr<Reward> reward;
  std::shared_ptr<TrainingEngine> policy;
  std::shared_ptr<TrainingEngine> critic;  ///< Only for an estimator that needs values.
};

/// Trains until the last step, a failure or a request on `stop`. No thread of the run is left when it returns.
/// Settings that could never run throw InputError before anything starts.
RunOutcome run_rl(const RlSettings& settings, const RlEngines& engines, const RunData& data, RunObserver& observer,
                  const std::stop_token& stop);

struct EvalOutcome {
  RunOutcome run;
  Metrics metrics;  ///< The `eval/` ones; empty unless the evaluation is done.
};

/// Evaluates `weights` exactly as a run with the same settings and seed does. It needs neither trainer of `engines`.
EvalOutcome run_evaluation(const EvalSettings& settings, std::uint64_t seed, const RlEngines& engines,
                           const std::vector<EvalSource>& sources, const WeightSnapshot& weights,
                           const std::stop_token& stop);

}  // namespace troupe
