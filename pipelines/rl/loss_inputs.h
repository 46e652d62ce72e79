#pragma once

#include "actors/roles.h"
#include "pipelines/config/rl_settings.h"
#include "pipelines/rl/sample_parts.h"

/// What a trainer's loss reads of a sample, besides its tokens and their weights.
namespace troupe {

std::map<std::string, std::vector<float>> loss_columns(Trainer trainer, const TrainedSample& sample,
                                                       const SamplePart& part, const RlSettings& settings);

/// For the policy: the sampler's likeliest ids if it centres scores, and then the teacher's for forward KL.
Candidates candidates_of(const TrainedSample& sample, const SamplePart& part, const RlSettings& settings);

}  // namespace troupe
