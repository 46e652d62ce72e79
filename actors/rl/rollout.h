#pragma once

#include <functional>
#include <vector>

#include "actors/driver/roles.h"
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

ScoreRequest score_request(const Prompt& prompt, const std::vector<Response>& responses);

/// Moves the responses out of finished episodes.
std::vector<Response> take_responses(std::vector<Episode>& episodes);

/// Has `prompt` sampled as `request` says, by way of `episodes` unless that is null, and then scored.
void roll_out(Roles& roles, Episodes* episodes, Prompt prompt, GenerateRequest request,
              std::function<void(Rollout)> on_scored);

}  // namespace troupe
