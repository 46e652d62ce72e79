#include "pipelines/rl/rollout_metrics.h"

#include <utility>

#include "pipelines/rl/episodes.h"
#include "pipelines/rl/rollout_scheduler.h"
#include "pipelines/rl/sample_metrics.h"

namespace troupe {

void RolloutMetrics::start(Roles& roles) {
  roles.generator_usage().then([this](GeneratorUsage usage) { usage_ = usage; });
}

void RolloutMetrics::add(std::int64_t step, std::span<const TrainedSample> samples, const GeneratorUsage& usage,
                         Metrics& metrics) {
  metrics.merge(sample_metrics(samples, step, group_size_));
  const GeneratorUsage before = std::exchange(usage_, usage);
  metrics["time/generator_idle"] = usage.idle_seconds - before.idle_seconds;
  metrics["time/weight_sync"] += usage.install_seconds - before.install_seconds;
  metrics["tokens/sampled"] = static_cast<double>(usage.sampled_tokens - before.sampled_tokens);
  health_->check_failures("responses that could not be scored", scheduler_->take_grader_errors());
  if (episodes_ == nullptr) return;
  metrics["tokens/prefilled"] = static_cast<double>(usage.prefilled_tokens - before.prefilled_tokens);
  const Failures restarts = episodes_->take_restarts();
  metrics["episode/restarts"] = static_cast<double>(restarts.count);
  health_->check_failures("episodes that started again after their environment failed", restarts);
}

}  // namespace troupe
