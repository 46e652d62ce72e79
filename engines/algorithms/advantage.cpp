#include "engines/algorithms/advantage.h"

#include <cmath>

#include "engines/algorithms/command_algorithms.h"
#include "engines/algorithms/gae.h"
#include "engines/algorithms/group_baseline.h"
#include "engines/algorithms/moments.h"
#include "engines/algorithms/reinforce_pp.h"

namespace troupe {
namespace {

constexpr double whitening_epsilon = 1.0e-8;

/// Returns are stored as floats, so constant ones differ by their rounding.
constexpr double constant_variance = 1.0e-12;

template <class Batch, class Visit>
void for_each_unmasked(Batch batch, const Visit& visit) {
  for (auto& trajectory : batch) {
    for (std::size_t t = 0; t < trajectory.mask.size(); ++t) {
      if (trajectory.mask[t] != 0) visit(trajectory, t);
    }
  }
}

}  // namespace

Registry<AdvantageEstimator, AdvantageSettings>& advantage_estimators() {
  static Registry<AdvantageEstimator, AdvantageSettings> registry(
      "advantage estimator",
      {
          {"command", make_command_estimator},
          {"dr_grpo", [](const AdvantageSettings&) { return std::make_shared<DrGrpo>(); }},
          {"gae", [](const AdvantageSettings& settings) { return std::make_shared<Gae>(settings); }},
          {"grpo", [](const AdvantageSettings&) { return std::make_shared<Grpo>(); }},
          {"reinforce_pp", [](const AdvantageSettings& settings) { return std::make_shared<ReinforcePp>(settings); }},
          {"rloo", [](const AdvantageSettings&) { return std::make_shared<Rloo>(); }},
      });
  return registry;
}

void whiten_advantages(std::span<Trajectory> batch) {
  Moments moments;
  for_each_unmasked(batch, [&](const Trajectory& trajectory, std::size_t t) { moments.add(trajectory.advantages[t]); });
  const double spread = std::sqrt(moments.variance() + whitening_epsilon);
  for_each_unmasked(batch, [&](Trajectory& trajectory, std::size_t t) {
    trajectory.advantages[t] = static_cast<float>((trajectory.advantages[t] - moments.mean()) / spread);
  });
}

double explained_variance(std::span<const Trajectory> batch) {
  Moments returns;
  Moments errors;
  for_each_unmasked(batch, [&](const Trajectory& trajectory, std::size_t t) {
    const double target = trajectory.returns.at(t);
    returns.add(target);
    errors.add(target - trajectory.values.at(t));
  });
  return returns.variance() < constant_variance ? 0.0 : 1.0 - (errors.variance() / returns.variance());
}

}  // namespace troupe
