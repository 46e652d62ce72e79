#pragma once

#include <cstdint>
#include <optional>
#include <set>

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
  std::int64_t skip_solved =
      0;  ///< For how many epochs a prompt is passed over after a group that solved it every time.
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

/// Such a loss has no proximal policy, and nothing for a correction to do.
inline bool weighs_by_sampler(const std::string& loss) {
  return loss == "dppo" || loss == "m2po";
}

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
  std::int32_t centred_tokens = 0;  ///< How many of the sampler's likeliest ids score centering reads; 0 turns it off.
  double m2_limit = 0.04;           ///< For `m2po`: the mean squared log-ratio that the tokens it keeps may have.
  bool mask_truncated = false;
};

struct DistillSettings {
  std::int32_t top_k = 0;  ///< 0 is reverse KL on the sampled token, and more is forward KL on the teacher's top k.
  double coef = 1.0;
  double reward_coef = 1.0;     ///< Scales the advantages that the reward gives.
  std::int64_t vocabulary = 0;  ///< The policy's. The teacher's may be padded beyond it.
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
  std::optional<DistillSettings> distill;
  bool has_reward = true;                    ///< Only a distillation can do without both a reward and an environment.
  std::set<std::string> unrewarded_sources;  ///< Those that only the teacher judges, though others have a reward.

  [[nodiscard]] bool rewards(const std::string& source) const {
    return has_reward && !unrewarded_sources.contains(source);
  }
  [[nodiscard]] bool learns_from_reward() const { return has_reward && (!distill || distill->reward_coef > 0.0); }
  [[nodiscard]] bool has_advantages() const { return !distill || distill->top_k == 0 || learns_from_reward(); }
};

}  // namespace troupe
