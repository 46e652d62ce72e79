#include "engines/agents/agent_episode.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "engines/data/prompt_format.h"
#include "engines/rewards/reward_protocol.h"
#include "engines/support/random.h"
#include "engines/support/secrets.h"

namespace troupe {

AgentEpisode::AgentEpisode(const EpisodeRules& rules, const ChatModel& model, AgentStart start)
    : rules_(rules),
      model_(model),
      start_(std::move(start)),
      variables_(rules.data.chat_template ? chat_variables(rules.data, start_.prompt.columns)
                                          : nlohmann::ordered_json::object()) {}

void AgentEpisode::check_limits() {
  if (open_calls_ >= max_open_calls) {
    throw ApiError(429, fmt::format("an episode may have {} calls under way; try again shortly", max_open_calls),
                   "rate_limit_exceeded");
  }
  const bool has_turns = calls_ < rules_.environment.max_turns;
  if (has_turns && sampled_tokens_ < start_.draw.max_new_tokens) return;
  cut_off_ = true;
  throw ApiError(400,
                 has_turns ? fmt::format("the episode has sampled its max_new_tokens ({})", start_.draw.max_new_tokens)
                           : fmt::format("the episode has made environment.max_turns ({}) calls", calls_),
                 "episode_limit_reached");
}

CallHistory::Input AgentEpisode::read_input(ApiRequest& request) try {
  model_.prepare(request, variables_);
  // A secret that a tool echoes would reach the samples, the checkpoints and the model.
  for (auto& message : request.messages) {
    auto& content = message["content"].get_ref<std::string&>();
    if (message["role"] != "assistant") content = mask_for_model(content);
  }
  request.prompt = mask_for_model(request.prompt);
  CallHistory::Input input = history_.input_for(request);
  model_.check_room(request, input.ids.size());
  return input;
} catch (const ApiError& error) {
  cut_off_ = error.code == "context_length_exceeded";
  throw;
}

ChatCall::Plan AgentEpisode::plan_call(ApiRequest request) {
  check_limits();
  cut_off_ = false;
  const auto input = std::make_shared<const CallHistory::Input>(read_input(request));
  request.messages = {};

  const std::int64_t room =
      std::min({model_.room(request, input->ids.size()), start_.draw.max_new_tokens - sampled_tokens_,
                std::int64_t{rules_.environment.max_turn_tokens.value_or(start_.draw.max_new_tokens)}});
  const std::optional<std::size_t> claimed = request.choices == 1 ? branches_.claim(input->ids) : std::nullopt;
  // The client's own temperature, top-k, top-p and seed would make its tokens unfit to train on.
  SampleRequest sample{.prompt = claimed ? branches_.prompt(*claimed) : input->ids, .sampling = start_.sampling};
  std::ranges::copy(request.sampling.stop, std::back_inserter(sample.sampling.stop));
  for (std::uint64_t choice = 0; std::cmp_less(choice, request.choices); ++choice) {
    Response begun = claimed ? branches_.begun(*claimed, input->ids) : Response();
    sample.draws.push_back({.seed = random_bits({start_.draw.seed, static_cast<std::uint64_t>(calls_), choice}),
                            .max_new_tokens = static_cast<std::int32_t>(std::ssize(begun.tokens) + room),
                            .begun = std::move(begun),
                            .episode = start_.draw.episode});
  }
  ++calls_;
  ++open_calls_;
  const ApiRoute route = request.route;
  return {.request = std::move(request),
          .sample = std::move(sample),
          .in_thought = model_.format().opens_thought(input->text),
          .on_end = [self = shared_from_this(), route, input, claimed](std::span<const Choice> choices) {
            self->record(route, *input, claimed, choices);
          }};
}

void AgentEpisode::record(ApiRoute route, const CallHistory::Input& input, std::optional<std::size_t> claimed,
                          std::span<const Choice> choices) {
  --open_calls_;
  if (claimed) branches_.release(*claimed);
  if (branches_.size() == 0) opening_ = input.text;
  for (const Choice& choice : choices) {
    history_.add(route, input, choice, branches_.add(claimed, input.ids, choice.response, choice.first));
    sampled_tokens_ += std::ssize(choice.tokens());
    malformed_ += choice.reply.malformed ? 1 : 0;
  }
}

Episode AgentEpisode::unscored() const {
  Episode episode{.prompt = branches_.size() > 0 ? opening_ : start_.prompt.text, .turns = calls_};
  branches_.describe(episode, model_.text());
  if (cut_off_) episode.response.finish = Finish::length;
  return episode;
}

AgentEnding AgentEpisode::fail(std::string cause) const {
  return {.id = start_.id, .episode = unscored(), .failure = std::move(cause)};
}

AgentEnding AgentEpisode::finish(const nlohmann::ordered_json& reply) const {
  Score score = read_reply({{"scores", nlohmann::ordered_json::array({reply})}}, 1).scores.front();
  const bool has_tokens = branches_.size() > 0;
  const bool failed = score.verdict == Verdict::grader_error;
  // An agent that knows nothing of the limits raises an error at one, and its episode has then earned nothing.
  if (failed && !(cut_off_ && has_tokens)) return fail("the agent failed: " + score.error);
  if (failed) score = {};
  if (!std::isfinite(static_cast<float>(score.reward))) return fail("the agent gave a reward that is not finite");
  if (!has_tokens && !score.abstains) {
    return fail("the agent gave a reward without calling the model; have it use the episode's base_url and api_key");
  }
  if (score.abstains && has_tokens) {
    if (rules_.environment.uses_reward()) {
      score.abstains = false;
      score.verdict = Verdict::scored;
    } else {
      abstain(score, rules_.environment.failure_reward);
    }
  }
  for (const auto& [name, value] : std::exchange(score.metrics, {})) score.metrics["episode/" + name] = value;
  score.metrics["episode/turns"] = static_cast<double>(calls_);
  score.metrics["episode/branches"] = static_cast<double>(branches_.size());
  score.metrics["episode/malformed_calls"] = static_cast<double>(malformed_);

  AgentEnding ending{.id = start_.id, .episode = unscored()};
  ending.episode.score = std::move(score);
  ending.episode.done = true;
  return ending;
}

}  // namespace troupe
