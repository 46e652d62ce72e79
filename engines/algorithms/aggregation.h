#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace troupe {

/// How token losses become one number. `constant` divides each response's sum by the length cap.
enum class Aggregation : std::uint8_t { token_mean, sequence_mean, sequence_sum, constant };

/// One response's contribution to the loss, sum(weights * token losses) / sum(denominators). It needs nothing from
/// other responses, so training can start before the step's batch is whole.
struct LossWeights {
  std::vector<float> weights;
  double denominator = 0.0;
};

LossWeights loss_weights(Aggregation mode, std::span<const std::uint8_t> mask, std::int64_t length_cap);

}  // namespace troupe
