#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "actors/driver.h"
#include "pipelines/config/rl_settings.h"
#include "pipelines/driver/run_observer.h"
#include "pipelines/rl/run_data.h"

namespace troupe {

class Episodes;

/// Measures one version on held-out prompts, in a run or by itself.
class Evaluation {
 public:
  /// Enough to keep the generator's batch full.
  static constexpr std::int64_t max_responses_in_flight = 256;

  /// Throws InputError for a source without prompts, or settings that ask for no response.
  Evaluation(RlSettings settings, std::vector<EvalSource> sources, std::shared_ptr<Episodes> episodes = nullptr);

  [[nodiscard]] bool has_sources() const { return !sources_.empty(); }

  /// Samples every token under `weights`, which must have been published. The random streams do not depend on the
  /// version, so equal weights get equal scores. `observer` gets the responses.
  Task<Metrics> measure(Roles& roles, WeightSnapshot weights, RunObserver& observer);

 private:
  [[nodiscard]] GenerateRequest request_for(std::size_t source, std::size_t row, const WeightSnapshot& weights) const;

  RlSettings settings_;
  std::vector<EvalSource> sources_;
  std::shared_ptr<Episodes> episodes_;
  BackgroundTasks rollouts_;  ///< Not local to `measure`, since the last rollout is still running when that returns.
};

/// Evaluates given weights as a run's first evaluation would, and trains nothing.
class EvalDriver final : public Driver {
 public:
  EvalDriver(Evaluation evaluation, WeightSnapshot weights, RunObserver& observer);

  Task<> run(Roles& roles) override;
  [[nodiscard]] RoleStatus status() const override { return {.activity = "evaluating"}; }

  void complete(TrainResult& result) override { result.initial_evaluation = metrics_; }

 private:
  Evaluation evaluation_;
  WeightSnapshot weights_;
  RunObserver* observer_;
  Metrics metrics_;
};

}  // namespace troupe
