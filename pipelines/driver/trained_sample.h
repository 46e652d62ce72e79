#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "messages/episodes.h"
#include "messages/sampling.h"
#include "messages/scoring.h"

namespace troupe {

/// What the teacher makes of a response. It is empty in a run without one.
struct TeacherScores {
  std::vector<float> logprobs;
  Likeliest likeliest;  ///< Only for forward KL.
};

/// The one record of a scored response. A step fills it in from sampling to the loss, and then reports it. Every list
/// from `advantages` to `reference_logprobs` has an entry for each response token, or is empty if the run has no use
/// for it.
struct TrainedSample {
  std::int64_t epoch = 0;
  std::int64_t row = 0;
  std::int64_t sample = 0;
  std::string prompt;
  std::string label;
  std::vector<Token> prompt_ids;
  Response response;
  Score score;
  std::vector<float> advantages;
  std::vector<std::uint8_t> mask;
  std::vector<float> rewards;             ///< With the penalties taken off.
  std::vector<float> values;              ///< The critic's values, before this step's update.
  std::vector<float> returns;             ///< The critic's targets.
  std::vector<float> proximal_logprobs;   ///< Under the policy at the start of the step.
  std::vector<float> reference_logprobs;  ///< Under the frozen reference model.
  std::int64_t group = 0;                 ///< Its group's position in the run's order of prompts.
  double overlong_penalty = 0.0;
  double kl = 0.0;  ///< The KL to the reference, summed over its tokens, if the reward has a KL penalty.

  std::vector<Turn> turns;       ///< Of an episode.
  std::vector<Branch> branches;  ///< Of an agent's episode. They divide the response's tokens between them.

  std::string source;      ///< As in Prompt.
  bool has_reward = true;  ///< False if only a teacher judges it, and then `score` is blank.
  TeacherScores teacher;
  std::vector<float> proximal_candidates;  ///< Like `proximal_logprobs`, for the candidates.
};

}  // namespace troupe
