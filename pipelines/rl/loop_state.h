#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/checkpoint.h"
#include "pipelines/config/rl_settings.h"
#include "pipelines/driver/shell_state.h"
#include "pipelines/rl/health.h"
#include "pipelines/rl/ledger.h"
#include "pipelines/rl/rollout.h"

namespace troupe {

struct RolloutState {
  LedgerRecord ledger;
  std::map<std::int64_t, Rollout> work;  ///< By position, for every untrained group.

  /// After these, every untrained group is scored again, or sampled again.
  void forget_scores();
  void forget_responses();
};

/// What an RL run keeps in a checkpoint's loop.json.
struct LoopState {
  RolloutState rollouts;
  HealthStreaks health;
  ShellState shell;
};

/// As JSON of format 1, with the settings that give it its meaning. `prompts` is how many the data has.
std::string write_loop_state(const LoopState& state, const RlSettings& settings, std::int64_t prompts);

/// Fits the state of `step` to `settings`: responses that they could not have given are forgotten, and so is a learning
/// rate that a user set, if `policy.lr` has changed. Throws InputError for damage, and for settings that would reorder
/// the prompts. Without `prompts`, their number may have changed.
LoopState read_loop_state(const std::string& text, std::int64_t step, const RlSettings& settings,
                          std::optional<std::int64_t> prompts);

/// The same for a checkpoint that is resumed: it also forgets the work that a changed reward, environment or data
/// would not have given. Throws InputError if the checkpoint and the run disagree on having a critic.
LoopState resumed_loop_state(const Checkpoint& checkpoint, const RlSettings& settings, std::int64_t prompts,
                             bool has_critic);

}  // namespace troupe
