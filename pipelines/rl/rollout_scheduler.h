#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "actors/roles.h"
#include "actors/runtime/task.h"
#include "engines/data/prompt_source.h"
#include "engines/support/stopwatch.h"
#include "pipelines/config/rl_settings.h"
#include "pipelines/rl/ledger.h"
#include "pipelines/rl/loop_state.h"

namespace troupe {

class Episodes;

struct IssuedGroup {
  Ticket ticket;
  Prompt prompt;
  GroupWork work;
};

/// The supply keeps them until their step is trained, since a checkpoint may need them.
using ScoredGroups = std::vector<const IssuedGroup*>;

/// Keeps the generator as far ahead of the trainer as the staleness bound allows, and holds the scored groups.
///
/// A group of step s starts only under version s - 1 - S or newer, and versions only rise. So no token can be staler
/// than S however long it waits, and no group is ever dropped for its age.
///
/// A deterministic run samples in rounds. In round v every unfinished group gets one more segment of tokens, pinned to
/// version v. The round opens once that version is published and the round before has no work left. An episode is
/// played whole in one round.
class RolloutScheduler {
 public:
  RolloutScheduler(const RlSettings& settings, std::shared_ptr<const PromptSource> prompts,
                   std::shared_ptr<Episodes> episodes = nullptr);

  /// Before the first `issue`.
  void restore(RolloutState state);

  /// Issues the groups that may start under `weights`, which must have been published.
  void issue(Roles& roles, const WeightSnapshot& weights);

  /// Waits for the round of the newest version to open, after which nothing more is sampled under older ones.
  Task<> settle();

  /// Waits for scored groups of `step`, and takes them in the ledger's order: all that there are, or in a deterministic
  /// run those that ended in earlier rounds and then the rest. Throws if the step has filtered too many.
  Task<ScoredGroups> take(std::int64_t step);

  /// Gives up the groups of `step`, in the ledger's order.
  std::vector<IssuedGroup> mark_trained(std::int64_t step);

  /// Groups that were taken are in it until their step is trained.
  [[nodiscard]] RolloutState state() const;

  /// Adds the generator's half-generated responses, unless weights newer than `state` had a part in them.
  static void add_partial_groups(RolloutState& state, PartialGroups partial);

  [[nodiscard]] const Ledger& ledger() const { return ledger_; }
  [[nodiscard]] LedgerCounts counts() const { return ledger_.counts(); }

  /// What `take` or `settle` waits for, such as "3 groups of step 12 from the generator"; empty if neither waits.
  [[nodiscard]] std::string awaited() const;

  /// How long `take` has waited, since the last call, with only the reward to wait for.
  double take_reward_wait();

  /// Of responses that could not be scored, since the last call, in filtered groups too.
  Failures take_grader_errors() { return std::exchange(grader_errors_, {}); }

 private:
  enum class Place : std::uint8_t { here, generator, reward };

  struct Group : IssuedGroup {
    Place place = Place::here;
  };

  void open(const WeightSnapshot& weights);
  void add(const Ticket& ticket, GroupWork work = {});
  void send(const Ticket& ticket);
  void sample(const Ticket& ticket);
  void score(const Ticket& ticket);
  void on_sampled(const Ticket& ticket, std::vector<Response> responses);
  void on_scored(const Ticket& ticket, std::vector<Score> scores);
  void keep_or_filter(Ticket ticket);
  void refill(std::int64_t step);
  bool work_off_round();
  void advance();

  [[nodiscard]] bool filters_in_order() const { return settings_.deterministic && settings_.rollout.filter_uniform; }
  [[nodiscard]] bool may_filter_more(std::int64_t step) const;
  [[nodiscard]] std::int32_t token_limit(const Ticket& ticket) const;
  [[nodiscard]] ScoredGroups untaken(std::int64_t step) const;
  ScoredGroups ready(std::int64_t step);
  void check_filtered(std::int64_t step) const;
  void time_reward_wait();

  RlSettings settings_;
  std::shared_ptr<const PromptSource> prompts_;
  std::shared_ptr<Episodes> episodes_;  ///< Null without an environment.
  Roles* roles_ = nullptr;
  Ledger ledger_;
  std::map<std::int64_t, Group> groups_;                    ///< By position, for every untrained group.
  std::map<std::int64_t, std::set<std::int64_t>> untaken_;  ///< By step, the positions of scored groups.

  WeightSnapshot round_{.version = -1};       ///< It has tensors only while a deterministic run samples under them.
  std::optional<WeightSnapshot> next_round_;  ///< Published, but not yet open.

  // Where the round's two scans of `groups_` go on from. Starting over at each answer would take quadratic time.
  std::int64_t worked_off_ = 0;               ///< No group before this position has work left in the round.
  std::optional<std::int64_t> early_scored_;  ///< Nor is one early and unscored. Empty once the early ones are taken.

  Signal changed_;
  std::optional<std::int64_t> awaited_step_;
  std::optional<Stopwatch> reward_wait_;
  double reward_wait_seconds_ = 0.0;
  Failures grader_errors_;
};

}  // namespace troupe
