#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "engines/agents/agent_events.h"
#include "engines/agents/call_history.h"
#include "engines/chat/chat_call.h"
#include "engines/environments/episode_host.h"

namespace troupe {

/// One episode as the endpoint sees it: its calls, their limits, and at the end its record. It is used on the HTTP
/// server's thread.
class AgentEpisode : public std::enable_shared_from_this<AgentEpisode> {
 public:
  static constexpr std::int64_t max_open_calls = 64;

  /// The references must outlive it.
  AgentEpisode(const EpisodeRules& rules, const ChatModel& model, AgentStart start);

  [[nodiscard]] const AgentStart& start() const { return start_; }
  [[nodiscard]] bool has_open_call() const { return open_calls_ > 0; }

  /// A plan that lacks only its `generate` and `respond`. Throws InputError.
  ChatCall::Plan plan_call(ApiRequest request);

  /// Ends the episode with the agent's reply, less its id.
  [[nodiscard]] AgentEnding finish(const nlohmann::ordered_json& reply) const;
  [[nodiscard]] AgentEnding fail(std::string cause) const;

 private:
  [[nodiscard]] Episode unscored() const;
  void check_limits();
  [[nodiscard]] CallHistory::Input read_input(ApiRequest& request);
  void record(ApiRoute route, const CallHistory::Input& input, std::optional<std::size_t> claimed,
              std::span<const Choice> choices);

  const EpisodeRules& rules_;
  const ChatModel& model_;
  AgentStart start_;
  nlohmann::ordered_json variables_;
  Branches branches_;
  CallHistory history_{model_, branches_};
  std::string opening_;  ///< The first branch's prompt.
  std::int64_t calls_ = 0;
  std::int64_t open_calls_ = 0;
  std::int64_t sampled_tokens_ = 0;
  std::int64_t malformed_ = 0;
  bool cut_off_ = false;  ///< Its latest call was refused for a limit on its length.
};

}  // namespace troupe
