#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "actors/roles.h"
#include "actors/runtime/task.h"
#include "engines/agents/agent_gateway.h"

namespace troupe {

/// Carries an agent's calls from its gateway to the generator, each under the version rules of its episode's group.
class AgentRelay {
 public:
  /// Throws InputError if the endpoint cannot listen.
  explicit AgentRelay(const std::shared_ptr<const EpisodeRules>& rules);

  /// `group` is the request that the episode's group would make without an agent, and must live until the reply.
  Reply<AgentEnding> play(Roles& roles, const GenerateRequest& group, AgentStart start);

  /// The episodes that wait for the agent, and not for the generator.
  [[nodiscard]] std::int64_t with_agent() const;

 private:
  struct Playing {
    const GenerateRequest* group;
    Reply<AgentEnding> ending;
    std::int64_t requests = 0;
  };

  Task<> listen(Roles& roles);
  void generate(Roles& roles, AgentRequest request);

  AgentGateway gateway_;
  std::map<std::uint64_t, Playing> playing_;
  std::uint64_t last_id_ = 0;
  std::optional<Task<>> listening_;
};

}  // namespace troupe
