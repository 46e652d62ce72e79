#pragma once

#include <optional>

#include "pipelines/driver/driver_shell.h"
#include "pipelines/sft/batches.h"

namespace troupe {

/// Supervised fine-tuning. It needs only the policy's trainer.
class SftPipeline final : public DriverShell {
 public:
  SftPipeline(const SftSettings& settings, SftData data, RunObserver& observer, const DriverStart& start = {});

 private:
  Task<> loop() override;
  Task<> train_step(std::int64_t step);
  Task<Metrics> evaluate(WeightSnapshot weights) override;
  Task<StateWriter> capture_state(Roles& roles, std::int64_t step) override;

  SftSettings settings_;
  SftData data_;
  std::optional<ExampleBatch> next_batch_;
  std::int64_t skipped_streak_ = 0;
};

}  // namespace troupe
