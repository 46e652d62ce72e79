#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "engines/data/prompt_source.h"
#include "engines/environments/episode.h"
#include "messages/sampling.h"

/// What the agent gateway and the loop that drives it tell each other.
namespace troupe {

struct AgentStart {
  std::uint64_t id = 0;  ///< Never used twice with one gateway.
  Prompt prompt;
  std::uint32_t group_seed = 0;
  std::int64_t sample = 0;
  SamplingSettings sampling;
  Draw draw;  ///< Its seed, its name in the generator, and the sampled tokens after which a call is refused.
};

/// The generator is needed for one of an episode's calls.
struct AgentRequest {
  std::uint64_t id = 0;  ///< The episode's.
  std::uint64_t number = 0;
  SampleRequest sample;
};

struct AgentEnding {
  std::uint64_t id = 0;
  Episode episode;  ///< After a failure, what was sampled before it.
  std::optional<std::string> failure;
  bool never_worked = false;  ///< The program was lost before any episode had made a call or ended.
};

using AgentEvent = std::variant<AgentRequest, AgentEnding>;

}  // namespace troupe
