#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <vector>

#include "pipelines/config/rl_settings.h"
#include "pipelines/deploy/deployment.h"
#include "pipelines/driver/run_observer.h"
#include "pipelines/driver/run_outcome.h"
#include "pipelines/rl/run_data.h"

namespace troupe {

class Checkpoints;
class InferenceEngine;
class LiveRun;
class Reward;
class TrainingEngine;

struct RlEngines {
  std::shared_ptr<InferenceEngine> inference;  ///< Needs no weights: it is sent the policy's.
  std::shared_ptr<Reward> reward;
  std::shared_ptr<TrainingEngine> policy;
  std::shared_ptr<TrainingEngine> critic;     ///< Only for an estimator that needs values.
  std::shared_ptr<TrainingEngine> reference;  ///< Only for a KL penalty.
};

/// Runs every role in this process.
std::unique_ptr<Deployment> inline_deployment(RlEngines engines);

/// What a run may use besides its roles.
struct RunServices {
  Checkpoints* checkpoints = nullptr;  ///< The run goes on from the newest, and a stop saves another.
  LiveRun* live = nullptr;
  std::stop_token stop;
};

/// Trains until the last step, a failure or a stop, and then dismisses the company.
/// Settings that could never run throw InputError.
RunOutcome run_rl(const RlSettings& settings, Deployment& deployment, const RunData& data, RunObserver& observer,
                  const RunServices& services);

struct EvalOutcome {
  RunOutcome run;
  Metrics metrics;  ///< The `eval/` ones; empty unless the evaluation is done.
};

/// Evaluates `weights` exactly as a run with the same settings and seed does. It needs neither trainer of `engines`.
EvalOutcome run_evaluation(const EvalSettings& settings, std::uint64_t seed, const RlEngines& engines,
                           const std::vector<EvalSource>& sources, const WeightSnapshot& weights,
                           const std::stop_token& stop, const std::shared_ptr<const EpisodeRules>& episodes = nullptr,
                           RunObserver* observer = nullptr);

}  // namespace troupe
