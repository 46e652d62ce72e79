#pragma once

#include <memory>

#include "engines/model/model_weights.h"
#include "engines/ranks/rank_group.h"

namespace troupe {

/// Sums a model's gradient over ranks, in place and in the background. Modules always go from last to first, as the
/// backward pass completes them, so the result does not depend on when each was sent.
class GradientExchange {
 public:
  /// Waits for the other ranks, and throws InputError unless they lay out their weights as this one does.
  GradientExchange(std::shared_ptr<RankGroup> ranks, const ModelWeights& weights);

  /// Sends those modules from `first` on that have not gone since the last `finish`.
  void send_from(ModuleId first, const ModelWeights& weights);

  [[nodiscard]] bool has_begun() const { return unsent_ < modules_; }

  /// Until all that was sent is summed.
  void wait();

  /// Waits, and says whether the loss was finite on every rank.
  bool finish(bool loss_is_finite);

 private:
  std::shared_ptr<RankGroup> ranks_;
  ModuleId modules_;
  ModuleId unsent_;
  RankGroup::Ticket last_sent_ = 0;
};

}  // namespace troupe
