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

}  // namespace

std::uint64_t Episodes::id_of(std::uint64_t group, std::size_t sample) {
  return random_bits({group, sample}) | 1U;
}

void Episodes::play(Roles& roles, const Prompt& prompt, GenerateRequest request, std::vector<Episode>& episodes,
                    std::function<void()> on_done) {
  episodes.resize(request.sample.draws.size());
  const auto group =
      std::make_shared<const Group>(Group{&roles, &prompt, std::move(request), &episodes, std::move(on_done)});
  for (std::size_t sample = 0; sample < episodes.size(); ++sample) {
    if (!episodes[sample].done) waiting_.emplace(group->request.sample.priority, Job{group, sample});
  }
  while (!waiting_.empty()) {
    if (idle_.empty()) {
      if (std::ssize(slots_) >= settings().concurrency.value_or(default_concurrency)) return;
      idle_.push_back(&slots_.emplace_back(Slot{.host = EpisodeHost(rules_)}));
    }
    Slot& slot = *idle_.back();
    idle_.pop_back();
    slot.task.emplace(serve(slot)).start();
  }
}

void Episodes::score(Roles& roles, const Prompt& prompt, const std::vector<Episode>& episodes,
                     const std::vector<Response>& responses, Occasion occasion,
                     std::function<void(GroupScores)> on_scored) const {
  std::vector<Score> scores(episodes.size());
  std::ranges::transform(episodes, scores.begin(), &Episode::score);
  if (!settings().uses_reward()) {
    // Callers count on an answer that comes later.
    roles.in_background([] {}).then([scores, deliver = std::move(on_scored)](Done) { deliver({scores}); });
    return;
  }
  roles.score(last_turns_request(prompt, episodes, responses, occasion))
      .then([scores, deliver = std::move(on_scored)](GroupScores last_turns) {
        std::ranges::transform(scores, last_turns.scores, last_turns.scores.begin(), add_last_turn_score);
        deliver(std::move(last_turns));
      });
}

Task<> Episodes::serve(Slot& slot) {
  while (!waiting_.empty()) {
    const Job job = std::move(waiting_.begin()->second);
    waiting_.erase(waiting_.begin());
    co_await play_to_end(slot.host, *job.group, job.sample);
    if (std::ranges::all_of(*job.group->episodes, &Episode::done)) job.group->on_done();
  }
  idle_.push_back(&slot);
  co_return {};
}

Task<> Episodes::play_to_end(EpisodeHost& host, const Group& group, std::size_t sample) {
  Episode& episode = (*group.episodes)[sample];
  for (std::int64_t retries = 0;; ++retries) {
    const Trouble trouble = co_await attempt(host, group, sample);
    if (!trouble) co_return {};
    if (retries < settings().retries) {
      restarts_.add(*trouble);
      episode = {};
      continue;
    }
    const bool has_turn = std::ssize(episode.response.tokens) > episode.turn_start;
    if (!has_turn || !(settings().failure_reward || settings().abstain_on_failure)) {
      throw RoleError(
          environment_role,
          fmt::format("row {}, attempt {} of {}: {}{}", group.prompt->row, retries + 1, retries + 1, *trouble,
                      has_turn
                          ? "\nenvironment.failure_reward, a number or abstain, lets a run go on past such episodes"
                          : ""));
    }
    end_in_failure(episode, settings().failure_reward, *trouble, *rules_->text);
    co_return {};
  }
}

Task<Episodes::Trouble> Episodes::attempt(EpisodeHost& host, const Group& group, std::size_t sample) {
  Episode& episode = (*group.episodes)[sample];
  const std::vector<Draw>& draws = group.request.sample.draws;
  const EpisodeStart start{.seed = static_cast<std::uint32_t>(random_bits({draws.front().seed})),
                           .sample = static_cast<std::int64_t>(sample)};
  const auto open = [&](Episode saved) {
    return host.open(*group.prompt, start, draws[sample].max_new_tokens, std::move(saved));
  };
  const auto answer = [&host](Episode sampled) { return host.answer(std::move(sampled)); };

  Trouble trouble = co_await update(*group.roles, episode, open);
  if (trouble) episode = {};
  while (!trouble && !episode.done) {
    const Reply<SampledGroup> turn = group.roles->generate(turn_request(group.request, sample, episode, host));
    SampledGroup sampled = co_await turn;
    episode.response = std::move(sampled.responses.at(0));
    trouble = co_await update(*group.roles, episode, answer);
  }
  co_return trouble;
}

/// The call works on a copy, since a checkpoint may read the episode meanwhile.
Task<Episodes::Trouble> Episodes::update(Roles& roles, Episode& episode, std::function<Episode(Episode)> call) {
  Episode next = episode;
  Trouble trouble;
  ++calls_;
  const Reply<Done> called = roles.in_background([&] {
    try {
      next = call(std::move(next));
    } catch (const std::exception& error) {
      trouble = error.what();
    } catch (...) {
      trouble = "an exception of an unknown type";
    }
  });
  co_await called;
  --calls_;
  if (!trouble) episode = std::move(next);
  co_return trouble;
}

}  // namespace troupe
