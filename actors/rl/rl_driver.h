#pragma once

#include <cstdint>
#include <optional>

#include "actors/driver/driver.h"
#include "actors/rl/algorithm.h"
#include "actors/rl/evaluation.h"
#include "actors/rl/group_supply.h"
#include "actors/rl/health.h"
#include "actors/rl/metric_rows.h"
#include "actors/runtime/stopwatch.h"

namespace troupe {

struct RlStart {
  bool saves = false;  ///< Whether there is anywhere to keep checkpoints.
  std::optional<Checkpoint> from;
};

/// The loop of asynchronous RL: sample ahead, train, publish, and evaluate in the background.
class RlDriver final : public Driver {
 public:
  /// Throws InputError for settings or data that could never run.
  RlDriver(const RlSettings& settings, const RunData& data, bool has_critic, RunObserver& observer,
           const RlStart& start = {});

  Task<> run(Roles& roles) override;
  [[nodiscard]] RoleStatus status() const override;

  /// The version that the last completed step made.
  [[nodiscard]] const WeightSnapshot& weights() const { return weights_; }

  /// Whether `run` returned because it was told to stop.
  [[nodiscard]] bool stopped() const { return stopped_; }

  /// Once the run has ended, reports the rows that still wait for an evaluation.
  void flush_rows() { rows_.flush(); }

 private:
  [[nodiscard]] bool evaluates(Version version) const;
  Task<> start_evaluation_if_due(Roles& roles);
  Task<> evaluate(Roles& roles);
  void publish(Roles& roles, const WeightSnapshot& weights);
  void report(std::int64_t step, TrainedStep trained, const GeneratorUsage& usage);

  RlSettings settings_;
  RunObserver* observer_;
  Algorithm algorithm_;
  GroupSupply supply_;
  Evaluation evaluation_;
  MetricRows rows_;
  Health health_;

  bool stopped_ = false;
  WeightSnapshot weights_;
  std::optional<Task<>> evaluating_;
  Stopwatch step_time_;
  GeneratorUsage usage_;  ///< When the last step ended.
};

}  // namespace troupe
