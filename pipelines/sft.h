#pragma once

#include <optional>
#include <utility>

#include "pipelines/sft/batches.h"
#include "pipelines/sft/supervised_loop.h"

namespace troupe {

/// Supervised fine-tuning. It needs only the policy's trainer.
class SftPipeline final : public SupervisedLoop {
 public:
  SftPipeline(const SftSettings& settings, SftData data, RunObserver& observer, const DriverStart& start = {})
      : SupervisedLoop(settings, std::move(data), observer, start) {}

 private:
  Task<> train_step(std::int64_t step) override;
  Task<Metrics> evaluate(WeightSnapshot weights) override;

  std::optional<ExampleBatch> next_batch_;
};

}  // namespace troupe
