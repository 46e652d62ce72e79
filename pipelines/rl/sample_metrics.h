#pragma once

#include <cstdint>
#include <span>

#include "messages/train_result.h"
#include "pipelines/driver/trained_sample.h"

namespace troupe {

/// What a step's samples show by themselves: rewards, verdicts, lengths and staleness. `samples` is ordered by group.
/// Lengths and staleness are those of the sampled tokens, without what an environment gave. The rewards' figures leave
/// out responses that abstained, and are missing if all did.
Metrics sample_metrics(std::span<const TrainedSample> samples, std::int64_t step, std::size_t group_size);

/// Where one of a score's own metrics is logged: under reward/, unless it is an environment's episode/NAME.
std::string score_metric_name(const std::string& name);

}  // namespace troupe
