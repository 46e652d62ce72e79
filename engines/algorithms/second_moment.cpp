#include "engines/algorithms/second_moment.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe {

void mark_for_m2po(TrainingBatch& batch, const ForwardResult& policy, double limit) {
  using Moment = std::pair<double, float*>;  // With its token's mark.
  std::vector<Moment> moments;
  std::size_t index = 0;
  for (TrainingGroup& group : batch.groups) {
    for (TrainingResponse& response : group.responses) {
      const std::vector<float>& logprobs = policy.outputs.at(index++);
      const std::vector<float>& sampler = response.columns.at(column::sampler_logprobs);
      std::vector<float>& marks = response.columns[column::dropped] = std::vector<float>(sampler.size());
      for (std::size_t t = 0; t < marks.size(); ++t) {
        const double gap = logprobs.at(t) - sampler[t];
        // NaN cannot be sorted, and is left to spoil the update.
        if (response.weights[t] != 0.0F && !std::isnan(gap)) moments.emplace_back(gap * gap, &marks[t]);
      }
    }
  }
  std::ranges::stable_sort(moments, {}, &Moment::first);
  double sum = 0.0;
  double count = 0.0;
  for (const auto& [moment, mark] : moments) {
    sum += moment;
    if (sum > limit * ++count) *mark = 1.0F;
  }
}

}  // namespace troupe
