#pragma once

#include <cstdint>
#include <string>

#include "messages/weights.h"

namespace troupe {

enum class Ending : std::uint8_t { done, stopped, failed };

struct RunOutcome {
  Ending ending = Ending::done;
  std::string role;       ///< Of a failure: controller, generator, reward, policy, critic or broadcaster.
  std::string cause;      ///< Of a failure: the first one.
  std::string host;       ///< Of a failure; empty for the controller's own.
  std::int64_t step = 0;  ///< The last that was completed.
  /// The version that `step` made. It has no tensors if the run ended before it had the starting weights.
  WeightSnapshot weights;
};

}  // namespace troupe
