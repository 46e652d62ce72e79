#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "messages/episodes.h"
#include "messages/sampling.h"
#include "messages/scoring.h"

namespace troupe {

/// A conversation with an environment, as one response whose observations are masked.
struct Episode {
  std::string prompt;  ///< As the environment opened it.
  std::vector<Token> prompt_ids;
  Response response;
  Score score;  ///< The environment's score so far.

  std::int64_t turns = 0;            ///< The number of turns that the environment has answered.
  std::int64_t turn_start = 0;       ///< Where in `response` the next turn begins.
  std::optional<std::string> state;  ///< The environment's state after the answered turns.
  std::string last_turn;             ///< The text of the last answered turn.
  bool done = false;

  std::vector<Turn> turn_texts;  ///< Once it is done.
  std::vector<Branch> branches;  ///< Of an agent's episode, whose `response` has them all.
};

}  // namespace troupe
