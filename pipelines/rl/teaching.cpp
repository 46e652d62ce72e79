#include "pipelines/rl/teaching.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "actors/runtime/role_error.h"
#include "pipelines/rl/sample_parts.h"

namespace troupe {
namespace {

/// A teacher's vocabulary may be padded further than the policy's.
void drop_unknown_ids(Likeliest& likeliest, std::int64_t vocabulary) {
  for (std::size_t at = 0; at < likeliest.ids.size(); ++at) {
    if (likeliest.ids[at] < vocabulary) continue;
    likeliest.ids[at] = 0;
    likeliest.logprobs[at] = Likeliest::vacant;
  }
}

}  // namespace

Task<> consult_teacher(Roles& roles, DistillSettings settings, double temperature, const Prompt& prompt,
                       Rollout& rollout) {
  if (!rollout.teacher.empty()) co_return {};
  Rollout unscored = rollout;
  unscored.scores.resize(rollout.responses.size());
  std::vector<TrainedSample> samples = samples_of(prompt, 0, std::move(unscored));
  std::vector<SamplePart> parts = parts_of(samples);
  std::erase_if(parts,
                [](const SamplePart& part) { return part.size == 0; });  // An episode may fail before its first token.
  ForwardRequest request{.batch = sequences_of(samples, parts, {.temperature = temperature, .kept = true})};
  request.batch.likeliest = settings.top_k;
  const Reply<ForwardResult> forward = roles.forward(Trainer::teacher, std::move(request));
  const ForwardResult result = co_await forward;
  if (result.outputs.size() != parts.size() || (settings.top_k > 0 && result.likeliest.size() != parts.size())) {
    throw RoleError(role::teacher, "gave outputs that do not fit the responses");
  }

  // An episode's branches were sent in another order than its tokens have.
  std::vector<std::size_t> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t index) { return parts[index].first; });
  std::vector<TeacherScores> scores(samples.size());
  for (const std::size_t index : order) {
    TeacherScores& own = scores[parts[index].sample];
    own.logprobs.insert(own.logprobs.end(), result.outputs[index].begin(), result.outputs[index].end());
    if (settings.top_k > 0) own.likeliest.continue_at(parts[index].first, result.likeliest[index]);
  }
  for (TeacherScores& own : scores) drop_unknown_ids(own.likeliest, settings.vocabulary);
  rollout.teacher = std::move(scores);
  co_return {};
}

}  // namespace troupe
