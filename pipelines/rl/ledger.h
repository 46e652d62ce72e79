#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engines/data/prompt_order.h"

namespace troupe {

/// Names a group, and the step that it was issued for.
struct Ticket {
  std::int64_t position = 0;  ///< In the order of issue, from 0.
  GroupId group;
  std::int64_t step = 0;  ///< The step that will train on it.
};

/// How many groups are in each state. Together they are all that were ever issued.
struct LedgerCounts {
  std::int64_t issued = 0;
  std::int64_t finished = 0;
  std::int64_t scored = 0;
  std::int64_t trained = 0;
  std::int64_t filtered = 0;

  [[nodiscard]] std::int64_t in_flight() const { return issued + finished + scored; }
};

/// The state of a group that is neither trained nor filtered.
enum class GroupState : std::uint8_t { issued, finished, scored };

struct LedgerEntry {
  Ticket ticket;
  GroupState state = GroupState::issued;
};

struct FilteredGroups {
  std::int64_t count = 0;
  double reward_sum = 0.0;     ///< Each group adds the reward that all its responses had.
  std::int64_t abstained = 0;  ///< Groups in which no response had a reward.

  [[nodiscard]] std::optional<double> mean_reward() const {
    return count > abstained ? std::optional(reward_sum / static_cast<double>(count - abstained)) : std::nullopt;
  }
};

/// The prompts that are passed over for having been solved.
struct SolvedPrompts {
  std::map<std::int64_t, std::int64_t> epochs;  ///< By row, the last epoch in which it was solved.
  /// By step. They count only from the first issue after that step is trained, which a deterministic run repeats.
  std::map<std::int64_t, std::vector<GroupId>> recent;
  std::int64_t skipped = 0;  ///< The positions that have been passed over.
};

/// All that a ledger knows.
struct LedgerRecord {
  std::int64_t next_position = 0;
  std::int64_t issued_steps = 0;
  std::int64_t trained_steps = 0;
  std::map<std::int64_t, LedgerEntry> untrained;    ///< By position.
  std::map<std::int64_t, FilteredGroups> filtered;  ///< By untrained step.
  SolvedPrompts solved;
};

/// The state of every group of a run: issued, finished, and then scored and trained, or else filtered. A change out of
/// that order throws.
class Ledger {
 public:
  /// A solved prompt is passed over for `skip_solved` epochs.
  Ledger(PromptOrder order, std::int64_t groups_per_step, std::int64_t skip_solved = 0)
      : order_(std::move(order)), groups_per_step_(groups_per_step), skip_solved_(skip_solved) {}

  [[nodiscard]] const LedgerRecord& record() const { return record_; }

  /// The tickets' groups follow from their positions, and need not be given.
  void restore(LedgerRecord record);

  /// Issues the groups of the steps up to `step` that have none yet.
  std::vector<Ticket> issue_through(std::int64_t step);

  /// Issues the next prompt for `step`, in place of one that was filtered.
  Ticket replace(std::int64_t step);

  void finish(const Ticket& ticket);
  void score(const Ticket& ticket);
  void filter(const Ticket& ticket, std::optional<double> reward);
  void note_solved(const Ticket& ticket);

  /// Marks all the groups of `step` as trained. Steps go in order.
  void train(std::int64_t step);

  [[nodiscard]] LedgerCounts counts() const;

  /// The counts of a step that is not yet trained.
  [[nodiscard]] LedgerCounts counts(std::int64_t step) const;
  [[nodiscard]] FilteredGroups filtered(std::int64_t step) const;

 private:
  void change(const Ticket& ticket, GroupState from, GroupState to);
  [[nodiscard]] bool skips(GroupId group) const;

  PromptOrder order_;
  std::int64_t groups_per_step_;
  std::int64_t skip_solved_;
  LedgerRecord record_;
  std::map<std::int64_t, LedgerCounts> in_flight_;  ///< `record_.untrained`, counted by step.
};

}  // namespace troupe
