#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "actors/driver/task.h"
#include "actors/rl/ledger.h"
#include "actors/rl/rollout.h"
#include "actors/rl/settings.h"

namespace troupe {

struct ScoredGroup {
  Ticket ticket;
  Rollout rollout;
};

/// Keeps the generator as far ahead of the trainer as the staleness bound allows, and holds the scored groups.
///
/// A group of step s starts only under version s - 1 - S or newer, and versions only rise. So no token can be staler
/// than S however long it waits, and no group is ever dropped for its age.
class GroupSupply {
 public:
  GroupSupply(const RlSettings& settings, std::shared_ptr<const PromptSource> prompts);

  /// Issues the groups that may start under `version`.
  void issue(Roles& roles, Version version);

  /// Waits for a scored group of `step`, and takes all that there are, in the ledger's order.
  Task<std::vector<ScoredGroup>> take(std::int64_t step);

  void mark_trained(std::int64_t step) { ledger_.train(step); }

  [[nodiscard]] LedgerCounts counts() const { return ledger_.counts(); }

 private:
  [[nodiscard]] GenerateRequest request_for(const Ticket& ticket) const;
  void receive(ScoredGroup group);

  RlSettings settings_;
  std::shared_ptr<const PromptSource> prompts_;
  Ledger ledger_;
  std::map<std::int64_t, ScoredGroup> scored_;  ///< By position, and so by step.
  Signal arrived_;
};

}  // namespace troupe
