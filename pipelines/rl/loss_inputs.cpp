#include "pipelines/rl/loss_inputs.h"

#include <algorithm>

namespace troupe {

std::map<std::string, std::vector<float>> loss_columns(Trainer trainer, const TrainedSample& sample,
                                                       const SamplePart& part, const RlSettings& settings) {
  std::map<std::string, std::vector<float>> columns;
  if (trainer == Trainer::critic) {
    columns[column::old_values] = part.of(sample.values);
    columns[column::returns] = part.of(sample.returns);
    return columns;
  }
  columns[column::advantages] = part.of(sample.advantages);
  columns[column::sampler_logprobs] = part.of(sample.response.logprobs);
  if (!sample.proximal_logprobs.empty()) columns[column::proximal_logprobs] = part.of(sample.proximal_logprobs);
  if (!sample.reference_logprobs.empty()) columns[column::reference_logprobs] = part.of(sample.reference_logprobs);
  if (!settings.distill) return columns;
  columns[column::teacher_logprobs] = part.of(sample.teacher.logprobs);
  const float coef = sample.has_reward ? static_cast<float>(settings.distill->reward_coef) : 0.0F;
  for (float& advantage : columns[column::advantages]) advantage *= coef;
  return columns;
}

Candidates candidates_of(const TrainedSample& sample, const SamplePart& part, const RlSettings& settings) {
  const std::int32_t centred = settings.algorithm.centred_tokens;
  const std::int32_t taught = settings.distill ? settings.distill->top_k : 0;
  Candidates all{.width = centred + taught};
  all.ids.resize(part.size * all.width);
  const auto add = [&](const char* name, const Likeliest& recorded, std::int32_t first, std::int32_t width) {
    if (width == 0) return;
    std::vector<float>& logprobs = all.columns[name] = std::vector(all.ids.size(), Likeliest::vacant);
    // A response from a checkpoint may have been recorded at another width, or not at all.
    const Likeliest own = recorded.slice(part.first, part.size);
    for (std::size_t t = 0; t < part.size; ++t) {
      for (std::int32_t rank = 0; rank < std::min(width, own.width); ++rank) {
        all.ids[t * all.width + first + rank] = own.ids[t * own.width + rank];
        logprobs[t * all.width + first + rank] = own.logprobs[t * own.width + rank];
      }
    }
  };
  add(column::sampler_candidates, sample.response.likeliest, 0, centred);
  add(column::teacher_candidates, sample.teacher.likeliest, centred, taught);
  if (!sample.proximal_candidates.empty()) {
    all.columns[column::proximal_candidates] = part.of(sample.proximal_candidates, all.width);
  }
  return all;
}

}  // namespace troupe
