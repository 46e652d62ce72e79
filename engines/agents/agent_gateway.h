#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engines/agents/agent_events.h"

namespace troupe {

struct EpisodeRules;

/// Has an agent's program play episodes against an OpenAI-compatible endpoint, each with a key of its own, and records
/// their tokens. It samples nothing itself: whoever drives it takes its requests to a generator. Safe on any thread.
class AgentGateway {
 public:
  /// Listens on a free port of `address`. Throws InputError.
  AgentGateway(std::shared_ptr<const EpisodeRules> rules, const std::string& address);
  ~AgentGateway();
  AgentGateway(const AgentGateway&) = delete;
  AgentGateway& operator=(const AgentGateway&) = delete;

  /// The episode's last event is an AgentEnding.
  void start(AgentStart start);

  /// Answers an AgentRequest. Nothing happens if its episode has ended.
  void deliver(std::uint64_t number, SampledGroup group);

  /// Blocks until there are events, or until this thread is interrupted.
  std::vector<AgentEvent> wait();

 private:
  class Endpoint;
  std::unique_ptr<Endpoint> endpoint_;
};

}  // namespace troupe
