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

/// Has `prompt` sampled as `request` says, and then scored, unless `on_sampled` returns false.
void roll_out(Roles& roles, Prompt prompt, GenerateRequest request, std::function<bool()> on_sampled,
              std::function<void(Rollout)> on_scored);

}  // namespace troupe
