#include "pipelines/rl/agent_relay.h"

#include <algorithm>

#include "engines/environments/episode_host.h"
#include "engines/support/random.h"

namespace troupe {

AgentRelay::AgentRelay(const std::shared_ptr<const EpisodeRules>& rules) : gateway_(rules, rules->endpoint_address()) {}

Reply<AgentEnding> AgentRelay::play(Roles& roles, const GenerateRequest& group, AgentStart start) {
  start.id = ++last_id_;
  Reply<AgentEnding> ending;
  playing_.emplace(start.id, Playing{.group = &group, .ending = ending});
  gateway_.start(std::move(start));
  if (!listening_ || listening_->done()) listening_.emplace(listen(roles)).start();
  return ending;
}

std::int64_t AgentRelay::with_agent() const {
  return std::ranges::count_if(playing_, [](const auto& entry) { return entry.second.requests == 0; });
}

Task<> AgentRelay::listen(Roles& roles) {
  std::vector<AgentEvent> events;
  while (!playing_.empty()) {
    const Reply<Done> arrived = roles.in_background([&] { events = gateway_.wait(); });
    co_await arrived;
    for (AgentEvent& event : events) {
      if (auto* const request = std::get_if<AgentRequest>(&event)) {
        generate(roles, std::move(*request));
      } else {
        auto& ending = std::get<AgentEnding>(event);
        const Reply<AgentEnding> reply = playing_.extract(ending.id).mapped().ending;
        reply.deliver(std::move(ending));
      }
    }
  }
  co_return {};
}

void AgentRelay::generate(Roles& roles, AgentRequest request) {
  Playing& playing = playing_.at(request.id);
  const GenerateRequest& group = *playing.group;
  request.sample.id = random_bits({group.sample.id, request.id, request.number}) | 1U;  // Groups have the even ids.
  request.sample.priority = group.sample.priority;
  request.sample.record_routing = group.sample.record_routing;
  ++playing.requests;
  roles.generate({.sample = std::move(request.sample), .min_version = group.min_version, .pinned = group.pinned})
      .then([this, id = request.id, number = request.number](SampledGroup sampled) {
        if (const auto found = playing_.find(id); found != playing_.end()) --found->second.requests;
        gateway_.deliver(number, std::move(sampled));
      });
}

}  // namespace troupe
