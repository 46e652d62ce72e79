#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engines/support/registry.h"
#include "messages/options.h"

namespace troupe {

/// One response. Every vector has an entry per token; the last two are the estimator's output, and 0 where masked.
struct Trajectory {
  std::vector<std::uint8_t> mask;
  std::vector<float> rewards;
  std::vector<float> values;  ///< The critic's values before this step's update, if the estimator needs them.
  std::vector<float> advantages;
  std::vector<float> returns;  ///< The critic's targets, if the estimator needs values.
};

struct AdvantageSettings {
  std::string name = "grpo";
  double gamma = 1.0;
  double lambda = 1.0;
  Options options;
  std::vector<std::string> command;            ///< For the estimator `command`: a program and its arguments.
  std::map<std::string, std::string> scripts;  ///< As in LossSettings.
  bool has_siblings = true;                    ///< False if the run samples one response to a prompt.
};

class AdvantageEstimator {
 public:
  virtual ~AdvantageEstimator() = default;

  /// Fills in the advantages of the responses to one prompt.
  virtual void estimate(std::span<Trajectory> group) const = 0;

  [[nodiscard]] virtual bool needs_values() const { return false; }
  [[nodiscard]] virtual bool whitens_by_default() const { return false; }
  [[nodiscard]] virtual int min_group_size() const { return 1; }
};

Registry<AdvantageEstimator, AdvantageSettings>& advantage_estimators();

/// Gives the advantages of a whole step's unmasked tokens mean 0 and variance 1.
void whiten_advantages(std::span<Trajectory> batch);

/// The fraction of the returns' variance that the values predict, over unmasked tokens; 0 if the returns are constant.
double explained_variance(std::span<const Trajectory> batch);

}  // namespace troupe
