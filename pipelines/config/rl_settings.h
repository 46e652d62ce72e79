#pragma once

#include <cstdint>
#include <optional>

#include "engines/algorithms/advantage.h"
#include "engines/algorithms/aggregation.h"
#include "engines/environments/environment_settings.h"
#include "engines/training/schedule.h"
#include "messages/sampling.h"
#include "messages/training.h"

namespace troupe {

struct RolloutSettings {
  std::int64_t prompts_per_step = 8;
  std::int64_t samples_per_prompt = 8;
  std::int32_t max_new_tokens = 1024;
  SamplingSettings sampling;
  std::int64_t max_staleness = 2;  ///< 0 is synchronous training.
  /// Dynamic sampling: a group with equal rewards is filtered, and another prompt takes its place in the step.
  bool filter_uniform = false;
  std::int64_t max_filtered = 10;  ///< How many times `prompts_per_step` groups one step may filter.
};

enum class KlPlace : std::uint8_t { loss, reward };

struct KlSettings {
  double coef = 0.0;  ///< 0 needs no reference model.
  KlPlace place = KlPlace::loss;
  std::optional<KlEstimator> estimator;  ///< Left out, it is k3 in the loss and k1 in the reward.
};

/// DAPO's penalty, which grows from 0 to `factor` over the last `tokens` that a response may have.
struct OverlongSettings {
  std::int64_t tokens = 0;  ///< 0 turns it off.
  double factor = 1.0;
};

struct AlgorithmSettings {
  AdvantageSettings advantage;
  std::optional<bool> whiten;              ///< Left out, the estimator chooses.
  LossSettings loss;                       ///< The policy's. The critic's is the same under the name "value".
  std::optional<Aggregation> aggregation;  ///< Left out, it is token_mean, or sequence_mean for gspo.
  std::int64_t minibatches = 1;  ///< Optimiser updates in a pass over the step's batch; at most one a response.
  std::int64_t epochs = 1;       ///< Passes over the step's batch.
  std::int64_t critic_only_steps = 0;
  KlSettings kl;
  OverlongSettings overlong;
  std::optional<std::int64_t> max_token_staleness;  ///< Staler tokens are masked.
  std::optional<Aggregation> critic_aggregation;    ///< Left out, it is the policy's.
  std::optional<bool> routing_replay;               ///< Left out, a mixture of experts replays.
};

struct TrainerSettings {
  OptimizerSettings optimizer;
  Schedule schedule;
};

struct EvalSettings {
  std::int64_t every = 10;  ///< Steps apart; 0 evaluates only before the first step and after the last.
  std::int64_t samples = 1;
  std::int32_t max_new_tokens = 1024;
  SamplingSettings sampling{.temperature = 0.0};
  std::optional<std::int64_t> max_rows;  ///< Only this many rows of each source are used, from its start.
};

struct RlSettings {
  std::int64_t steps = 100;
  std::uint64_t seed = 0;
  bool shuffle = true;
  RolloutSettings rollout;
  AlgorithmSettings algorithm;
  TrainerSettings policy;
  TrainerSettings critic{.optimizer = {.lr = 1.0e-5}};
  EvalSettings eval;
  EnvironmentSettings environment;
  bool deterministic = false;
  std::int64_t checkpoint_every = 20;  ///< 0 saves only when the run ends or is told to.
  bool saves_best = false;             ///< Each evaluated step is offered as a checkpoint.
  bool shares_device = false;          ///< Training waits for the whole batch, since the roles share a device's memory.
};

}  // namespace troupe
