#pragma once

#include <utility>

#include "pipelines/sft/pair_batches.h"
#include "pipelines/sft/supervised_loop.h"

namespace troupe {

/// Learning from preference pairs: DPO, or a reward model.
class PreferencePipeline final : public SupervisedLoop {
 public:
  PreferencePipeline(const SftSettings& settings, PairScoring scoring, SftData data, RunObserver& observer,
                     const DriverStart& start = {})
      : SupervisedLoop(settings, std::move(data), observer, start), scoring_(scoring), batches_(scoring) {}

 private:
  Task<> train_step(std::int64_t step) override;
  Task<Metrics> evaluate(WeightSnapshot weights) override;

  PairScoring scoring_;
  PairBatches batches_;
};

}  // namespace troupe
