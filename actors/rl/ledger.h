#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "actors/rl/prompt_order.h"

namespace troupe {

/// One attempt at a group.
struct Ticket {
  std::int64_t position = 0;  ///< In the order of issue, from 0.
  GroupId group;
  std::int64_t step = 0;  ///< The step that will train on it.
  std::int64_t attempt = 0;
};

/// How many groups are in each state. Together they are all that were ever issued.
struct LedgerCounts {
  std::int64_t issued = 0;
  std::int64_t finished = 0;
  std::int64_t scored = 0;
  std::int64_t trained = 0;

  [[nodiscard]] std::int64_t in_flight() const { return issued + finished + scored; }
};

/// The state of every group of a run: issued, finished, scored, trained. A change out of that order throws.
class Ledger {
 public:
  Ledger(PromptOrder order, std::int64_t groups_per_step);

  /// Issues the groups of the steps up to `step` that have none yet.
  std::vector<Ticket> issue_through(std::int64_t step);

  /// Starts an untrained group again, for the same step. Earlier attempts are superseded.
  Ticket reissue(const Ticket& ticket);

  /// These return false, and change nothing, for a superseded attempt.
  [[nodiscard]] bool finish(const Ticket& ticket);
  [[nodiscard]] bool score(const Ticket& ticket);

  /// Marks all the groups of `step` as trained. Steps go in order.
  void train(std::int64_t step);

  [[nodiscard]] LedgerCounts counts() const;

 private:
  enum class State : std::uint8_t { issued, finished, scored };

  struct Entry {
    Ticket ticket;
    State state = State::issued;
  };

  bool change(const Ticket& ticket, State from, State to);

  PromptOrder order_;
  std::int64_t groups_per_step_;
  std::int64_t next_position_ = 0;
  std::int64_t trained_ = 0;
  std::map<std::int64_t, Entry> untrained_;  ///< By position.
};

}  // namespace troupe
