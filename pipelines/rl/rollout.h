#pragma once

#include <vector>

#include "actors/roles.h"
#include "actors/runtime/task.h"
#include "engines/data/prompt_source.h"
#include "engines/environments/episode.h"
#include "pipelines/driver/trained_sample.h"

/// The one way in which a prompt is sampled and scored, for training and evaluation alike.
namespace troupe {

class Episodes;

/// What has been sampled and scored for one prompt.
struct Rollout {
  std::vector<Response> responses;  ///< Empty, or one for each sample. A resumed run's may be half generated.
  std::vector<Score> scores;
  std::vector<Episode> episodes;       ///< With an environment. They hold the responses until all are done.
  std::int64_t segments = 0;           ///< How many segments of tokens a deterministic run has sampled.
  Version round = -1;                  ///< The version that sampled the last of them.
  std::vector<TeacherScores> teacher;  ///< Empty, or one for each response. They come before `scores`.
};

/// What a group was sampled for. ScoreRequest says what `step` means.
struct ScoreContext {
  std::int64_t step = 0;
  bool evaluation = false;
  bool has_reward = true;  ///< If not, every score is blank.
};

/// Fills in `rollout.responses` from the generator, by way of `episodes` unless that is null. Here and in `score`, the
/// references must outlive the task.
Task<> sample(Roles& roles, Episodes* episodes, const Prompt& prompt, GenerateRequest request, Rollout& rollout);

/// Fills in `rollout.scores` from the reward, the environment, or both.
Task<> score(Roles& roles, const Episodes* episodes, const Prompt& prompt, ScoreContext context, Rollout& rollout);

ScoreRequest score_request(const Prompt& prompt, const std::vector<Response>& responses, ScoreContext context);

/// One record for each response of a scored rollout. `index` is the prompt's, in its source.
std::vector<TrainedSample> samples_of(const Prompt& prompt, std::int64_t index, Rollout rollout,
                                      bool has_reward = true);

}  // namespace troupe
