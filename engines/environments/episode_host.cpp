#include "engines/environments/episode_host.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "engines/chat/api_request.h"
#include "engines/chat/reply_text.h"
#include "engines/data/chat_checks.h"
#include "engines/data/prompt_format.h"
#include "engines/environments/turns.h"
#include "engines/support/random.h"
#include "engines/support/secrets.h"
#include "engines/support/trim.h"
#include "engines/text/text_codec.h"
#include "engines/text/unicode/utf8.h"

namespace troupe {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view think_tag = "<think>";

bool opens_thinking(std::string_view text) {
  return trimmed(text).ends_with(think_tag);
}

bool observes_text(const EpisodeRules& rules) {
  const ObservationForm usual = rules.data.chat_template ? ObservationForm::messages : ObservationForm::text;
  return rules.environment.observations.value_or(usual) == ObservationForm::text;
}

/// The generation prompt may open a think block, and so may a final assistant message that goes on past the tag.
bool prompt_opens_thinking(std::string_view prompt, const TextCodec& text) {
  const std::size_t opened = prompt.rfind(think_tag);
  if (opened == std::string_view::npos || text.turn_markers().empty()) return opens_thinking(prompt);
  const auto follows = [&](std::string_view tag) { return prompt.find(tag, opened) != std::string_view::npos; };
  return !follows("</think>") && std::ranges::none_of(text.turn_markers(), follows);
}

/// Whether the last turn began inside a think block, which the template or an earlier turn opened.
bool starts_in_thought(const Episode& episode, const EpisodeRules& rules) {
  std::string before = prompt_opens_thinking(episode.prompt, *rules.text) ? std::string(think_tag) : "";
  before += rules.text->spell(std::span(episode.response.tokens).first(episode.turn_start));
  if (!observes_text(rules)) return opens_thinking(before);
  const std::size_t opened = before.rfind(think_tag);
  return opened != std::string::npos && before.find("</think>", opened) == std::string::npos;
}

/// What the template puts between the text of one assistant message and that of the next. The turns themselves are
/// never rendered, since a template may rewrite them, and their text may encode to other ids than were sampled.
std::string between_turns(const std::vector<Observation>& observations, const TextCodec& text, const Json& variables) {
  const std::string turn = reply_stand_in;
  Json messages = Json::array({{{"role", "user"}, {"content", "?"}}, {{"role", "assistant"}, {"content", turn}}});
  for (const Observation& observation : observations) {
    Json message{{"role", observation.role}, {"content", text.keep_as_text(repair_utf8(observation.content))}};
    for (const auto& [key, value] : {std::pair{"name", observation.name}, {"tool_call_id", observation.tool_call_id}}) {
      if (!value.empty()) message[key] = text.keep_as_text(repair_utf8(value));
    }
    messages.push_back(std::move(message));
  }
  const std::string chat = text.render_chat(messages, variables);
  const std::size_t found = chat.find(turn);
  if (found == std::string::npos) {
    throw InputError("the chat template leaves out the assistant's messages; set environment.observations: text");
  }
  check_messages_printed(text, messages, variables, chat);
  return chat.substr(found + turn.size());
}

void record(const EnvironmentStep& step, Episode& episode) {
  if (!std::isfinite(static_cast<float>(step.reward))) throw std::runtime_error("gave a reward that is not finite");
  Score& score = episode.score;
  score.reward += step.reward;
  score.token_rewards.resize(episode.response.tokens.size());
  score.token_rewards.back() += static_cast<float>(step.reward);
  if (step.correct) score.verdict = *step.correct ? Verdict::correct : Verdict::wrong;
  for (const auto& [name, value] : step.metrics) score.metrics["episode/" + name] = value;
  score.metrics["episode/turns"] = static_cast<double>(++episode.turns);
  episode.state = step.state;
}

void end(Episode& episode, const TextCodec& text) {
  Response& response = episode.response;
  response.mask.resize(response.tokens.size(), 1);
  if (!response.tokens.empty() && episode.branches.empty()) {
    response.text = reply_text(response.tokens, response.finish, text);
    episode.turn_texts = turns_of({}, response, 0, text);
  }
  episode.state.reset();
  episode.done = true;
}

}  // namespace

Episode EpisodeHost::open(const Prompt& prompt, EpisodeStart start, std::int32_t max_new_tokens, Episode saved) {
  std::shared_ptr<Environment> environment = std::exchange(environment_, nullptr);
  if (!environment) environment = environments().make(rules_->environment.kind, rules_->environment);
  start.prompt = prompt.text;
  start.messages = prompt.messages;
  start.label = prompt.label;
  start.columns = prompt.columns;
  start.max_turns = rules_->environment.max_turns;
  start.state = saved.state;
  Episode episode = init(*environment, prompt, start);
  if (saved.prompt_ids == episode.prompt_ids && (saved.turns == 0 || saved.state)) {
    episode = std::move(saved);
  } else if (std::exchange(start.state, std::nullopt)) {
    environment->close();
    episode = init(*environment, prompt, start);
  }
  limit_ = std::min<std::int64_t>(max_new_tokens, rules_->context - std::ssize(episode.prompt_ids));
  environment_ = std::move(environment);
  return episode;
}

Episode EpisodeHost::init(Environment& environment, const Prompt& prompt, const EpisodeStart& start) {
  Opening opening = environment.init(start);
  if (std::ranges::any_of(opening.stop, &std::string::empty)) throw std::runtime_error("gave an empty stop string");
  stop_ = std::move(opening.stop);
  columns_ = prompt.columns;
  declare_tools(opening.tools);
  if (opening.messages.empty() && tools_.empty()) return {.prompt = prompt.text, .prompt_ids = prompt.tokens};

  Json messages = Json::parse(opening.messages.empty() ? prompt.messages : opening.messages);
  if (!rules_->data.chat_template) {
    std::string joined;
    for (const Json& message : messages) joined += message.at("content").get<std::string>();
    messages = joined;
  }
  DataSettings data = rules_->data;
  if (rules_->system_prompts.contains(prompt.source)) data.system_prompt = rules_->system_prompts.at(prompt.source);
  PromptFormat::MadePrompt made = PromptFormat(std::move(data), rules_->text).make_opening(messages, columns_);
  Episode episode{.prompt = std::move(made.text), .prompt_ids = std::move(made.tokens)};
  if (episode.prompt_ids.empty() || std::ssize(episode.prompt_ids) >= rules_->context) {
    throw std::runtime_error(fmt::format("opened with a prompt of {} tokens; the model takes from 1 to {}",
                                         episode.prompt_ids.size(), rules_->context - 1));
  }
  return episode;
}

/// The tools take the place of the row's own, so that the template prints them in every turn.
void EpisodeHost::declare_tools(const std::string& tools) {
  tools_.clear();
  if (tools.empty()) return;
  if (!rules_->data.chat_template) throw InputError("declared tools, which need data.chat_template: true");
  Json schemas = Json::parse(tools);
  check_tools(schemas);
  if (!format_) format_.emplace(*rules_->text);
  format_->require_tools();
  tools_ = schemas.dump();
  Json columns = columns_.empty() ? Json::object() : Json::parse(columns_);
  columns[rules_->data.tools_key] = std::move(schemas);
  columns_ = columns.dump();
}

EnvironmentStep EpisodeHost::ask(Environment& environment, Episode& episode) const {
  if (tools_.empty() || !format_) return environment.step(episode.last_turn);
  const ParsedReply reply = format_->parse(episode.last_turn, starts_in_thought(episode, *rules_), Json::parse(tools_),
                                           random_bits({static_cast<std::uint64_t>(episode.turns)}));
  episode.score.metrics["episode/malformed_calls"] += reply.malformed ? 1 : 0;
  return environment.step_with_calls(episode.last_turn, reply.calls);
}

std::int32_t EpisodeHost::turn_limit(const Episode& episode) const {
  const std::optional<std::int32_t> most = rules_->environment.max_turn_tokens;
  return static_cast<std::int32_t>(most ? std::min(limit_, episode.turn_start + *most) : limit_);
}

Episode EpisodeHost::answer(Episode episode) {
  std::shared_ptr<Environment> environment = std::exchange(environment_, nullptr);
  Response& response = episode.response;
  episode.last_turn =
      reply_text(std::span(response.tokens).subspan(episode.turn_start), response.finish, *rules_->text);
  EnvironmentStep step = ask(*environment, episode);
  // A secret that a tool echoes would reach the samples, the checkpoints and the model.
  for (Observation& observation : step.observations) observation.content = mask_for_model(observation.content);
  record(step, episode);

  const bool has_turns = !step.done && episode.turns < rules_->environment.max_turns;
  const std::vector<Token> given =
      has_turns ? encode(step.observations, std::span(response.tokens).subspan(episode.turn_start))
                : std::vector<Token>();
  if (!step.done) response.finish = Finish::length;
  if (has_turns && std::ssize(response.tokens) + std::ssize(given) < limit_) {
    append_given(response, given);
    episode.turn_start = std::ssize(response.tokens);
  } else {
    if (starts_in_thought(episode, *rules_)) episode.last_turn.insert(0, think_tag);
    if (step.abstains && !rules_->environment.uses_reward()) abstain(episode.score, rules_->environment.failure_reward);
    end(episode, *rules_->text);
    environment->close();
  }
  environment_ = std::move(environment);
  return episode;
}

std::vector<Token> EpisodeHost::encode(const std::vector<Observation>& observations,
                                       std::span<const Token> turn) const {
  const TextCodec& text = *rules_->text;
  if (observes_text(*rules_)) {
    std::string joined;
    for (const Observation& observation : observations) joined += observation.content;
    return text.encode_marked(text.keep_as_text(repair_utf8(joined))).tokens;
  }
  return encode_after_reply(between_turns(observations, text, chat_variables(rules_->data, columns_)), turn, text);
}

void abstain(Score& score, std::optional<double> failure_reward) {
  if (failure_reward) {
    score = {.reward = *failure_reward,
             .verdict = Verdict::grader_error,
             .metrics = score.metrics,
             .error = "the last step's reward is None"};
  } else {
    score.verdict = Verdict::abstained;
    score.abstains = true;
  }
}

void end_in_failure(Episode& episode, std::optional<double> reward, const std::string& cause, const TextCodec& text) {
  episode.score = {
      .reward = reward.value_or(0.0), .verdict = Verdict::grader_error, .error = cause, .abstains = !reward};
  end(episode, text);
}

Score add_last_turn_score(Score episode, const Score& last_turn) {
  if (episode.verdict == Verdict::grader_error || episode.abstains) return episode;
  episode.reward += last_turn.reward;
  if (!episode.token_rewards.empty()) episode.token_rewards.back() += static_cast<float>(last_turn.reward);
  if (episode.verdict == Verdict::scored || last_turn.verdict == Verdict::grader_error || last_turn.abstains) {
    episode.verdict = last_turn.verdict;
  }
  episode.abstains = last_turn.abstains;
  episode.texts.insert(last_turn.texts.begin(), last_turn.texts.end());
  if (episode.answer.empty()) episode.answer = last_turn.answer;
  episode.error = last_turn.error;
  episode.metrics.insert(last_turn.metrics.begin(), last_turn.metrics.end());
  return episode;
}

}  // namespace troupe
