#pragma once

#include <functional>
#include <vector>

#include "actors/driver/roles.h"
#include "engines/data/prompt_source.h"

namespace troupe {

/// A prompt with its responses and their scores.
struct Rollout {
  Prompt prompt;
  std::vector<Response> responses;
  std::vector<Score> scores;
};

ScoreRequest score_request(const Prompt& prompt, const std::vector<Response>& responses);

/// Has `prompt` sampled as `request` says, and then scored.
void roll_out(Roles& roles, Prompt prompt, GenerateRequest request, std::function<void(Rollout)> on_scored);

}  // namespace troupe
