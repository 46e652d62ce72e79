#include "engines/algorithms/aggregation.h"

#include <algorithm>

namespace troupe {

LossWeights loss_weights(Aggregation mode, std::span<const std::uint8_t> mask, std::int64_t length_cap) {
  const auto tokens = static_cast<double>(std::ranges::count_if(mask, [](std::uint8_t bit) { return bit != 0; }));
  double weight = 1.0;
  LossWeights share{.denominator = 1.0};
  switch (mode) {
    case Aggregation::token_mean:
      share.denominator = tokens;
      break;
    case Aggregation::sequence_mean:
      weight = 1.0 / std::max(tokens, 1.0);
      break;
    case Aggregation::sequence_sum:
      break;
    case Aggregation::constant:
      share.denominator = static_cast<double>(length_cap);
      break;
  }
  share.weights.reserve(mask.size());
  for (const std::uint8_t bit : mask) share.weights.push_back(bit != 0 ? static_cast<float>(weight) : 0.0F);
  return share;
}

}  // namespace troupe
