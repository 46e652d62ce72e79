#pragma once

#include <map>

#include "engines/training/mesh.h"
#include "engines/weights/model_weights.h"

namespace troupe {

/// All-reduces each gradient over the ranks that have a copy of it, in place and in the background. Modules always go
/// from last to first, as the backward pass completes them, so the result does not depend on when each was sent.
class GradientExchange {
 public:
  /// Waits for the other ranks, and throws InputError unless they lay out their weights as this one does.
  GradientExchange(Mesh mesh, const ModelWeights& weights);

  /// Sends the modules from `first` on that have not been sent since the last `finish`.
  void send_from(ModuleId first, const ModelWeights& weights);

  [[nodiscard]] bool has_begun() const { return unsent_ < modules_; }

  [[nodiscard]] ModuleId first_sent() const { return unsent_; }

  /// Waits until every gradient that was sent is summed.
  void wait();

  /// Waits, and says whether the loss was finite on every rank.
  bool finish(bool loss_is_finite);

 private:
  Mesh mesh_;
  ModuleId modules_;
  ModuleId unsent_;
  std::map<RankGroup*, RankGroup::Work> last_sent_;
};

}  // namespace troupe
