#include "pipelines/rl/episodes.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "actors/driver.h"
#include "engines/support/random.h"

namespace troupe {
namespace {

constexpr const char* environment_role = "environment";
constexpr std::int64_t default_concurrency = 64;

GenerateRequest turn_request(const GenerateRequest& group, std::size_t sample, const Episode& episode,
                             const EpisodeHost& host) {
  const std::uint64_t id = Episodes::id_of(group.sample.id, sample);
  GenerateRequest turn = group;
  turn.sample.id = id;
  turn.sample.prompt = episode.prompt_ids;
  turn.sample.draws = {{.seed = group.sample.draws[sample].seed,
                        .max_new_tokens = host.turn_limit(episode),
                        .begun = episode.response,
                        .episode = id}};
  std::ranges::copy(host.stop(), std::back_inserter(turn.sample.sampling.stop));
  return turn;
}

std::uint32_t seed_of_group(const GenerateRequest& group) {
  return static_cast<std::uint32_t>(random_bits({group.sample.draws.front().seed}));
}

}  // namespace

std::uint64_t Episodes::id_of(std::uint64_t group, std::size_t sample) {
  return random_bits({group, sample}) | 1U;
}

Reply<Done> Episodes::play(Roles& roles, const Prompt& prompt, GenerateRequest request,
                           std::vector<Episode>& episodes) {
  episodes.resize(request.sample.draws.size());
  const auto group = std::make_shared<const Group>(Group{&roles, &prompt, std::move(request), &episodes, {}});
  for (std::size_t sample = 0; sample < episodes.size(); ++sample) {
    if (!episodes[sample].done) waiting_.emplace(group->request.sample.priority, Job{group, sample});
  }
  while (!waiting_.empty()) {
    if (idle_.empty()) {
      if (std::ssize(runners_) >= settings().concurrency.value_or(default_concurrency)) break;
      idle_.push_back(&runners_.emplace_back(Runner{.host = EpisodeHost(rules_)}));
    }
    Runner& runner = *idle_.back();
    idle_.pop_back();
    runner.task.emplace(serve(runner)).start();
  }
  return group->done;
}

Task<> Episodes::serve(Runner& runner) {
  while (!waiting_.empty()) {
    const Job job = std::move(waiting_.begin()->second);
    waiting_.erase(waiting_.begin());
    co_await play_to_end(runner.host, *job.group, job.sample);
    if (std::ranges::all_of(*job.group->episodes, &Episode::done)) job.group->done.deliver({});
  }
  idle_.push_back(&runner);
  co_return {};
}

Task<> Episodes::play_to_end(EpisodeHost& host, const Group& group, std::size_t sample) {
  Episode& episode = (*group.episodes)[sample];
  for (std::int64_t retries = 0;; ++retries) {
    Error error_text;
    bool is_own_failure = false;  // Otherwise nothing shows that any episode could be played.
    if (agent_) {
      AgentEnding ending = co_await attempt_with_agent(group, sample);
      episode = std::move(ending.episode);
      error_text = std::move(ending.failure);
      is_own_failure = !ending.never_worked;
    } else {
      error_text = co_await attempt(host, group, sample);
      is_own_failure = std::ssize(episode.response.tokens) > episode.turn_start;
    }
    if (!error_text) co_return {};
    if (retries < settings().retries) {
      restarts_.add(*error_text);
      episode = {};
      continue;
    }
    if (!is_own_failure || !(settings().failure_reward || settings().abstain_on_failure)) {
      throw RoleError(
          environment_role,
          fmt::format("row {}, attempt {} of {}: {}{}", group.prompt->row, retries + 1, retries + 1, *error_text,
                      is_own_failure
                          ? "\nenvironment.failure_reward, a number or abstain, lets a run go on past such episodes"
                          : ""));
    }
    // Without a token, there is nothing for a reward to train.
    end_in_failure(episode, episode.response.tokens.empty() ? std::nullopt : settings().failure_reward, *error_text,
                   *rules_->text);
    co_return {};
  }
}

Task<Episodes::Error> Episodes::attempt(EpisodeHost& host, const Group& group, std::size_t sample) {
  Episode& episode = (*group.episodes)[sample];
  const std::vector<Draw>& draws = group.request.sample.draws;
  const EpisodeStart start{.seed = seed_of_group(group.request), .sample = static_cast<std::int64_t>(sample)};
  const auto open = [&](Episode saved) {
    return host.open(*group.prompt, start, draws[sample].max_new_tokens, std::move(saved));
  };
  const auto answer = [&host](Episode sampled) { return host.answer(std::move(sampled)); };

  Error error_text = co_await update(*group.roles, episode, open);
  if (error_text) episode = {};
  while (!error_text && !episode.done) {
    const Reply<SampledGroup> turn = group.roles->generate(turn_request(group.request, sample, episode, host));
    SampledGroup sampled = co_await turn;
    episode.response = std::move(sampled.responses.at(0));
    error_text = co_await update(*group.roles, episode, answer);
  }
  co_return error_text;
}

Task<AgentEnding> Episodes::attempt_with_agent(const Group& group, std::size_t sample) {
  const SampleRequest& request = group.request.sample;
  AgentStart start{.prompt = *group.prompt,
                   .group_seed = seed_of_group(group.request),
                   .sample = static_cast<std::int64_t>(sample),
                   .sampling = request.sampling,
                   .draw = {.seed = request.draws[sample].seed,
                            .max_new_tokens = request.draws[sample].max_new_tokens,
                            .episode = id_of(request.id, sample)}};
  const Reply<AgentEnding> played = agent_->play(*group.roles, group.request, std::move(start));
  AgentEnding ending = co_await played;
  co_return ending;
}

/// The call works on a copy, since a checkpoint may read the episode meanwhile.
Task<Episodes::Error> Episodes::update(Roles& roles, Episode& episode, std::function<Episode(Episode)> call) {
  Episode next = episode;
  Error error_text;
  ++calls_;
  const Reply<Done> called = roles.in_background([&] {
    try {
      next = call(std::move(next));
    } catch (const std::exception& error) {
      error_text = error.what();
    } catch (...) {
      error_text = "an exception of an unknown type";
    }
  });
  co_await called;
  --calls_;
  if (!error_text) episode = std::move(next);
  co_return error_text;
}

}  // namespace troupe
