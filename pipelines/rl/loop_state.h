#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engines/environments/episode.h"
#include "pipelines/config/rl_settings.h"
#include "pipelines/rl/health.h"
#include "pipelines/rl/ledger.h"

namespace troupe {

/// What has been sampled and scored of an untrained group.
struct GroupWork {
  std::vector<Response> responses;  ///< Empty, or one for each sample; half generated while the group is issued.
  std::vector<Score> scores;
  std::vector<Episode> episodes;  ///< With an environment. They hold the responses until all are done.
  std::int64_t segments = 0;      ///< Those that a deterministic run has completed,
  Version round = -1;             ///< and the version of the last.
};

struct RolloutState {
  LedgerRecord ledger;
  std::map<std::int64_t, GroupWork> work;  ///< By position, for every untrained group.

  /// These have every untrained group scored again, or sampled again.
  void forget_scores();
  void forget_responses();
};

/// The RL driver's part of a checkpoint.
struct LoopState {
  RolloutState rollouts;
  HealthStreaks health;
  std::optional<double> steered_lr;
  std::optional<Metrics> waiting_row;  ///< Of the checkpoint's step, if it still lacks its evaluation.
  std::map<std::int64_t, Metrics>
      held_rows;  ///< Of earlier steps, if a suspension could not wait for their evaluation.
};

/// As JSON of format 1, with the settings that give it its meaning. `prompts` is how many the data has.
std::string write_loop_state(const LoopState& state, const RlSettings& settings, std::int64_t prompts);

/// Fits the state of `step` to `settings`: responses that they could not have given are forgotten, and so is a steered
/// rate if `policy.lr` has changed. Throws InputError for damage, and for settings that would reorder the prompts.
/// Without `prompts`, their number may have changed.
LoopState read_loop_state(const std::string& text, std::int64_t step, const RlSettings& settings,
                          std::optional<std::int64_t> prompts);

}  // namespace troupe
