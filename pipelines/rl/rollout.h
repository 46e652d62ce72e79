#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "actors/roles.h"
#include "engines/data/prompt_source.h"
#include "engines/environments/episode.h"

namespace troupe {

class Episodes;

/// A prompt with its responses and their scores.
struct Rollout {
  Prompt prompt;
  std::vector<Response> responses;
  std::vector<Score> scores;
  std::vector<Episode> episodes;  ///< With an environment, those that gave the responses. Each has its own prompt.
};

/// What a group was sampled for. ScoreRequest says what `step` means.
struct Occasion {
  std::int64_t step = 0;
  bool evaluation = false;
};

ScoreRequest score_request(const Prompt& prompt, const std::vector<Response>& responses, Occasion occasion);

/// For the last turns of finished episodes, whose responses have been taken.
ScoreRequest last_turns_request(const Prompt& prompt, const std::vector<Episode>& episodes,
                                const std::vector<Response>& responses, Occasion occasion);

/// Moves the responses out of finished episodes.
std::vector<Response> take_responses(std::vector<Episode>& episodes);

/// Has `prompt` sampled as `request` says, by way of `episodes` unless that is null, and then scored.
void roll_out(Roles& roles, Episodes* episodes, Prompt prompt, GenerateRequest request, Occasion occasion,
              std::function<void(Rollout)> on_scored);

}  // namespace troupe
