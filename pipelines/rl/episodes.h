#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "actors/roles.h"
#include "actors/runtime/task.h"
#include "engines/data/prompt_source.h"
#include "engines/environments/episode_host.h"
#include "pipelines/rl/agent_relay.h"
#include "pipelines/rl/health.h"

namespace troupe {

/// Plays episodes between the generator and the environment, `environment.concurrency` at a time and lower priorities
/// first. Each has an environment to itself, called in the background, so none waits for another's tool. An agent
/// plays its episodes itself, and only their calls pass through here.
class Episodes {
 public:
  explicit Episodes(std::shared_ptr<const EpisodeRules> rules)
      : rules_(std::move(rules)), agent_(settings().is_agent() ? std::make_unique<AgentRelay>(rules_) : nullptr) {}

  /// Null without rules.
  static std::shared_ptr<Episodes> under(const std::shared_ptr<const EpisodeRules>& rules) {
    return rules ? std::make_shared<Episodes>(rules) : nullptr;
  }

  /// The id under which the generator knows an episode's turns. It is odd.
  static std::uint64_t id_of(std::uint64_t group, std::size_t sample);

  /// Plays an episode for each of the request's draws, and keeps `episodes` up to date after every turn. `episodes`
  /// starts empty, or with a checkpoint's episodes, of which at least one is not done. It and `prompt` must live until
  /// the reply. Throws RoleError, later, for an environment that keeps failing.
  Reply<Done> play(Roles& roles, const Prompt& prompt, GenerateRequest request, std::vector<Episode>& episodes);

  [[nodiscard]] const EnvironmentSettings& settings() const { return rules_->environment; }

  /// How many calls the environments have yet to answer.
  [[nodiscard]] std::int64_t calls() const { return agent_ ? agent_->with_agent() : calls_; }

  /// The episodes that restarted because their environment failed, since the last call.
  Failures take_restarts() { return std::exchange(restarts_, {}); }

 private:
  struct Group {
    Roles* roles;
    const Prompt* prompt;
    GenerateRequest request;
    std::vector<Episode>* episodes;
    Reply<Done> done;
  };

  struct Job {
    std::shared_ptr<const Group> group;
    std::size_t sample = 0;
  };

  struct Runner {
    EpisodeHost host;
    std::optional<Task<>> task;
  };

  using Error = std::optional<std::string>;

  Task<> serve(Runner& runner);
  Task<> play_to_end(EpisodeHost& host, const Group& group, std::size_t sample);
  Task<Error> attempt(EpisodeHost& host, const Group& group, std::size_t sample);
  Task<AgentEnding> attempt_with_agent(const Group& group, std::size_t sample);
  Task<Error> update(Roles& roles, Episode& episode, std::function<Episode(Episode)> call);

  std::shared_ptr<const EpisodeRules> rules_;
  std::unique_ptr<AgentRelay> agent_;
  std::multimap<std::int64_t, Job> waiting_;  ///< By priority.
  std::deque<Runner> runners_;
  std::vector<Runner*> idle_;
  std::int64_t calls_ = 0;
  Failures restarts_;
};

}  // namespace troupe
