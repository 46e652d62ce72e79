#include "pipelines/rl/rollout.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engines/support/trim.h"
#include "engines/text/text_codec.h"
#include "pipelines/rl/episodes.h"

namespace troupe {
namespace {

/// Episodes differ in whether their last turn began in a think block, so the <think> tag is kept in each turn and cut
/// from the prompt.
ScoreRequest last_turns_request(const Prompt& prompt, const Rollout& rollout, ScoreContext context) {
  ScoreRequest request = score_request(prompt, rollout.responses, context);
  if (trimmed(request.prompt).ends_with("<think>")) request.prompt.resize(request.prompt.rfind("<think>"));
  for (std::size_t i = 0; i < rollout.episodes.size(); ++i) {
    const Episode& episode = rollout.episodes[i];
    request.responses.at(i) = episode.last_turn;
    std::vector<Token>& ids = request.response_ids.at(i);
    ids.erase(ids.begin(), ids.begin() + std::clamp<std::int64_t>(episode.turn_start, 0, std::ssize(ids)));
  }
  return request;
}

std::vector<std::string> special_tokens_in(const std::vector<Response>& responses, const TextCodec& codec) {
  std::set<std::string> texts;
  for (const Response& response : responses) {
    for (const Token token : response.tokens) {
      if (codec.token_bytes(token).empty() && !codec.spelling(token).empty()) texts.emplace(codec.spelling(token));
    }
  }
  return {texts.begin(), texts.end()};
}

}  // namespace

Task<> sample(Roles& roles, Episodes* episodes, const Prompt& prompt, GenerateRequest request, Rollout& rollout) {
  request.sample.prompt = prompt.tokens;
  if (episodes == nullptr) {
    SampledGroup group = co_await roles.generate(std::move(request));
    rollout.responses = std::move(group.responses);
    co_return {};
  }
  co_await episodes->play(roles, prompt, std::move(request), rollout.episodes);
  rollout.responses.clear();
  for (Episode& episode : rollout.episodes) rollout.responses.push_back(std::exchange(episode.response, {}));
  co_return {};
}

Task<> score(Roles& roles, const Episodes* episodes, const Prompt& prompt, ScoreContext context, Rollout& rollout) {
  if (episodes == nullptr && context.has_reward) {
    GroupScores group = co_await roles.score(score_request(prompt, rollout.responses, context));
    rollout.scores = std::move(group.scores);
    co_return {};
  }
  std::vector<Score> scores(rollout.responses.size());
  std::ranges::transform(rollout.episodes, scores.begin(), &Episode::score);
  if (episodes != nullptr && episodes->settings().uses_reward()) {
    ScoreRequest request = episodes->settings().is_agent() ? score_request(prompt, rollout.responses, context)
                                                           : last_turns_request(prompt, rollout, context);
    const GroupScores last_turns = co_await roles.score(std::move(request));
    std::ranges::transform(scores, last_turns.scores, scores.begin(), add_last_turn_score);
  } else {
    // Yields once: `on_scored` must not run inside the scheduler's call that started this task.
    const Reply<Done> later = roles.in_background([] {});
    co_await later;
  }
  rollout.scores = std::move(scores);
  co_return {};
}

ScoreRequest score_request(const Prompt& prompt, const std::vector<Response>& responses, ScoreContext context) {
  ScoreRequest request{.prompt = prompt.text,
                       .label = prompt.label,
                       .messages = prompt.messages,
                       .columns = prompt.columns,
                       .prompt_ids = prompt.tokens,
                       .step = context.step,
                       .evaluation = context.evaluation,
                       .original = prompt.original,
                       .source = prompt.source};
  if (prompt.codec) request.special_tokens = special_tokens_in(responses, *prompt.codec);
  for (const Response& response : responses) {
    request.responses.push_back(response.text);
    request.response_ids.push_back(response.tokens);
    request.finishes.push_back(response.finish);
  }
  return request;
}

std::vector<TrainedSample> samples_of(const Prompt& prompt, std::int64_t index, Rollout rollout, bool has_reward) {
  const bool is_episode = !rollout.episodes.empty();
  std::vector<TrainedSample> samples;
  samples.reserve(rollout.responses.size());
  for (std::size_t i = 0; i < rollout.responses.size(); ++i) {
    Response& response = rollout.responses[i];
    std::vector<std::uint8_t> mask = response.mask;
    mask.resize(response.tokens.size(), 1);
    // A source without a file leaves `row` at 0, so the prompt's index stands in for it.
    samples.push_back({.row = std::max(static_cast<std::int64_t>(prompt.row), prompt.source.empty() ? index : 0),
                       .sample = static_cast<std::int64_t>(i),
                       .prompt = is_episode ? rollout.episodes[i].prompt : prompt.text,
                       .label = prompt.label,
                       .prompt_ids = is_episode ? rollout.episodes[i].prompt_ids : prompt.tokens,
                       .response = std::move(response),
                       .score = std::move(rollout.scores[i]),
                       .mask = std::move(mask),
                       .source = prompt.source,
                       .has_reward = has_reward});
    if (!rollout.teacher.empty()) samples.back().teacher = std::move(rollout.teacher[i]);
    if (!is_episode) continue;
    samples.back().turns = std::move(rollout.episodes[i].turn_texts);
    samples.back().branches = std::move(rollout.episodes[i].branches);
  }
  return samples;
}

}  // namespace troupe
