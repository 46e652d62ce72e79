#pragma once

#include <cstdint>
#include <functional>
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

/// Where a group is at the moment.
enum class Holder : std::uint8_t { scheduler, generator, reward };

struct IssuedGroup {
  Ticket ticket;
  Prompt prompt;
  Rollout rollout;
  Holder holder = Holder::scheduler;
};

/// The scheduler owns the groups until their step is trained, since a checkpoint may need them.
using ScoredGroups = std::vector<const IssuedGroup*>;

/// Decides which groups are sampled and scored when, and holds them until their step is trained. It keeps the generator
/// as far ahead of the trainer as the staleness bound allows, and sends no message itself.
///
/// A group of step s starts only under version s - 1 - S or newer, where S is `max_staleness`, and versions only rise.
/// So no token can be staler than S however long it waits, and no group is ever dropped for its age.
///
/// A deterministic run samples in rounds. In round v every unfinished group gets one more segment of tokens, pinned to
/// version v. The round opens once that version is published and the round before has no work left. An episode is
/// played whole in one round.
class RolloutScheduler {
 public:
  /// Sends a group to its `holder`. The pipeline calls `on_sampled` or `on_scored` later, never within this call.
  using RollOut = std::function<void(IssuedGroup&)>;

  /// `episodes` is null without an environment. Throws InputError if there are no prompts.
  RolloutScheduler(const RlSettings& settings, std::shared_ptr<const PromptSource> prompts, RollOut roll_out,
                   std::shared_ptr<const Episodes> episodes = nullptr);

  /// Call it before the first `issue`.
  void restore(RolloutState state);

  /// Issues the groups that may start under `weights`, which must have been published.
  void issue(const WeightSnapshot& weights);

  /// The generator's request for a group, complete except for the prompt.
  [[nodiscard]] GenerateRequest request_for(const IssuedGroup& group) const;
  /// True if the group is ready to be scored. Otherwise it has more segments to come, in later rounds.
  [[nodiscard]] bool on_sampled(IssuedGroup& group);
  /// The group is gone afterwards if it is filtered.
  void on_scored(IssuedGroup& group);

  /// Waits for the round of the newest version to open, after which nothing more is sampled under older ones.
  Task<> settle();

  /// Waits for scored groups of `step`, and takes them in the ledger's order: all that there are, or in a deterministic
  /// run those that ended in earlier rounds and then the rest. Where the roles share a device, it waits for the whole
  /// step. Throws if the step has filtered too many.
  Task<ScoredGroups> take(std::int64_t step);

  /// Frees the groups of `step`, and adds to `metrics` what it filtered and how long it waited.
  void mark_trained(std::int64_t step, Metrics& metrics);

  /// Includes the groups that `take` returned, until their step is trained.
  [[nodiscard]] RolloutState state() const;

  /// The state after `step`, with the generator's half-generated responses. It reads the state before it first waits.
  Task<RolloutState> capture(Roles& roles, std::int64_t step) const;

  [[nodiscard]] std::int64_t prompt_count() const { return static_cast<std::int64_t>(prompts_->size()); }
  [[nodiscard]] LedgerCounts counts() const { return ledger_.counts(); }

  /// What `take` or `settle` waits for, such as "3 groups of step 12 from the generator"; empty if neither waits.
  [[nodiscard]] std::string awaited() const;

  /// The responses that could not be scored, since the last call, in filtered groups too.
  Failures take_grader_errors() { return std::exchange(grader_errors_, {}); }

 private:
  /// Issues and sends every group that may start under this version.
  void open(const WeightSnapshot& weights);
  /// Loads the group's prompt, and keeps the group until its step is trained.
  void add(const Ticket& ticket, Rollout rollout = {});
  /// Hands a waiting group to the role that it needs next.
  void send(const Ticket& ticket);
  void hand_to(Holder holder, const Ticket& ticket);
  void keep_or_filter(Ticket ticket);
  /// Issues new groups in place of the step's filtered ones.
  void refill(std::int64_t step);
  /// Only for deterministic runs. True once the round has no work left.
  bool work_off_round();
  /// Wakes `take` and `settle`. In a deterministic run it also opens the next round, once that is due.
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
  RollOut roll_out_;
  std::shared_ptr<const Episodes> episodes_;
  Ledger ledger_;
  std::map<std::int64_t, IssuedGroup> groups_;              ///< By position, for every untrained group.
  std::map<std::int64_t, std::set<std::int64_t>> untaken_;  ///< By step, the positions of scored groups.

  WeightSnapshot round_{.version = -1};       ///< It has tensors only while a deterministic run samples under them.
  std::optional<WeightSnapshot> next_round_;  ///< Published, but not yet open.

  // Where the round's two scans of `groups_` go on from. Starting over at each answer would take quadratic time.
  std::int64_t worked_off_ = 0;  ///< No group before this position has work left in the round.
  /// No group before this position is early (see `ready`) and unscored. Empty once the early groups are taken.
  std::optional<std::int64_t> early_scored_;

  Signal changed_;
  std::optional<std::int64_t> awaited_step_;
  std::optional<Stopwatch> reward_wait_;
  double reward_wait_seconds_ = 0.0;  ///< The part of `take_seconds_` in which only the reward was awaited.
  double take_seconds_ = 0.0;         ///< Spent in `take` during this step.
  Failures grader_errors_;
};

}  // namespace troupe
