#pragma once

#include <functional>
#include <vector>

#include "engines/devices/placement.h"
#include "engines/training/micro_batch.h"

namespace troupe {

/// The most tokens in a micro-batch. It shrinks for good when a pass runs out of memory.
class MicroBatchBudget {
 public:
  /// Ranks that compute `in_lockstep` wait for each other inside a pass, so none can begin it again by itself.
  MicroBatchBudget(Index tokens, Placement placement, bool in_lockstep)
      : tokens_(tokens), placement_(placement), in_lockstep_(in_lockstep) {}

  [[nodiscard]] std::vector<MicroBatch> pack(const TrainingBatch& batch,
                                             const std::function<bool(const TrainingResponse&)>& wanted,
                                             bool shares_prefixes);

  /// Calls `attempt`, which packs its batches here, until it no longer runs out of memory. It is told whether an
  /// earlier attempt has failed. Throws, with a remedy, if no micro-batch can be split.
  void fit(const std::function<void(bool again)>& attempt);

 private:
  /// A group that is over the budget goes alone.
  [[nodiscard]] std::vector<MicroBatch> pack_whole_groups(const TrainingBatch& batch, bool shares_prefixes);

  Index tokens_;
  Placement placement_;
  bool in_lockstep_;
  Index largest_splittable_ = 0;  ///< The rows of the attempt's largest micro-batch with several responses.
};

}  // namespace troupe
