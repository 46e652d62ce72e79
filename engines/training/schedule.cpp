#include "engines/training/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace troupe {

double Schedule::factor(std::int64_t step, std::int64_t total_steps) const {
  if (step <= warmup_steps) return static_cast<double>(step) / static_cast<double>(warmup_steps);
  const double progress = static_cast<double>(step - 1 - warmup_steps) /
                          static_cast<double>(std::max<std::int64_t>(total_steps - warmup_steps, 1));
  switch (decay) {
    case Decay::linear:
      return 1.0 - progress;
    case Decay::cosine:
      return 0.5 * (1.0 + std::cos(std::numbers::pi * progress));
    case Decay::constant:
      break;
  }
  return 1.0;
}

}  // namespace troupe
