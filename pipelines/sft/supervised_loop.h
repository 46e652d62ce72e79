#pragma once

#include "pipelines/driver/driver_shell.h"
#include "pipelines/sft/settings.h"

namespace troupe {

/// What SFT, DPO and reward models share: a step is one update of the policy's trainer, on a batch from the data.
class SupervisedLoop : public DriverShell {
 protected:
  SupervisedLoop(const SftSettings& settings, SftData data, RunObserver& observer, const DriverStart& start);

  virtual Task<> train_step(std::int64_t step) = 0;

  /// Applies the gradient that gave `totals`, divided by `denominator`, and ends the step with `metrics`.
  Task<> update(std::int64_t step, Totals totals, double denominator, Metrics metrics);

  [[nodiscard]] const SftSettings& settings() const { return settings_; }
  [[nodiscard]] const SftData& data() const { return data_; }

 private:
  Task<> loop() final;
  Task<StateWriter> capture_state(Roles& roles, std::int64_t step) final;

  SftSettings settings_;
  SftData data_;
  std::int64_t skipped_streak_ = 0;
};

}  // namespace troupe
