#include <nlohmann/json.hpp>

#include <cmath>

#include "engines/algorithms/algorithm_child.h"
#include "engines/algorithms/command_algorithms.h"
#include "engines/scripts/caller_gone.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

class CommandEstimator final : public AdvantageEstimator {
 public:
  explicit CommandEstimator(const AdvantageSettings& settings)
      : child_("the advantage function", settings.command, settings.scripts, settings.options),
        has_siblings_(settings.has_siblings) {}

  void estimate(std::span<Trajectory> group) const override try {
    std::vector<std::size_t> lengths;
    std::vector<float> mask;
    std::vector<float> rewards;
    for (const Trajectory& response : group) {
      lengths.push_back(response.mask.size());
      mask.insert(mask.end(), response.mask.begin(), response.mask.end());
      rewards.insert(rewards.end(), response.rewards.begin(), response.rewards.end());
    }
    const auto reply = child_.call(
        {{"call", "advantage"}, {"lengths", lengths}, {"mask", hex_of(mask)}, {"rewards", hex_of(rewards)}});
    const std::vector<float> advantages = floats_of_hex(reply.at("advantages"), mask.size());
    auto next = advantages.begin();
    for (Trajectory& response : group) {
      response.advantages.assign(next, next + std::ssize(response.mask));
      next += std::ssize(response.mask);
    }
  } catch (const CallerGone&) {
    // A failure would keep the run from saving, whereas an update that is not finite changes nothing.
    for (Trajectory& response : group) response.advantages.assign(response.mask.size(), std::nanf(""));
  }

  /// The function may compare siblings, so it is not given a response that abstentions have left alone.
  [[nodiscard]] int min_group_size() const override { return has_siblings_ ? 2 : 1; }

 private:
  mutable AlgorithmChild child_;
  bool has_siblings_;
};

}  // namespace

std::shared_ptr<AdvantageEstimator> make_command_estimator(const AdvantageSettings& settings) {
  return std::make_shared<CommandEstimator>(settings);
}

void try_command_estimator(const AdvantageSettings& settings) try {
  std::vector<Trajectory> group{{.mask = {1, 1, 1}, .rewards = {0, 0, 1}}};
  if (settings.has_siblings) group.push_back({.mask = {1, 1, 1, 1}, .rewards = {0, 0, 0, 0}});
  CommandEstimator(settings).estimate(group);
} catch (const std::runtime_error& error) {
  throw InputError(error.what());
}

}  // namespace troupe
