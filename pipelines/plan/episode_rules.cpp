#include "pipelines/plan/episode_rules.h"

#include <fmt/format.h>

#include <utility>

#include "engines/agents/agent_gateway.h"
#include "engines/agents/agent_process.h"
#include "engines/environments/episode_host.h"
#include "engines/support/plural.h"
#include "engines/text/text_codec.h"
#include "pipelines/config/sources.h"
#include "pipelines/launch/addresses.h"

namespace troupe {
namespace {

/// Stands in for the generator.
SampledGroup answer_with(const std::vector<Token>& reply, SampleRequest request) {
  SampledGroup group;
  const std::size_t scores = request.prompt.size() * request.score_prompt.value_or(0);
  group.prompt = {.likeliest = std::vector<Token>(scores), .likeliest_logprobs = std::vector<float>(scores)};
  for (Draw& draw : request.draws) {
    Response& response = group.responses.emplace_back(std::move(draw.begun));
    response.tokens.insert(response.tokens.end(), reply.begin(), reply.end());
    response.logprobs.resize(response.tokens.size());
    response.versions.resize(response.tokens.size());
    response.finish = Finish::stop;
  }
  return group;
}

std::string try_agent(const RunPlan& plan, const Prompt& prompt) {
  std::vector<Token> reply = plan.policy.text->encode(prompt.label, /*add_special_tokens=*/false);
  if (reply.empty()) reply = {prompt.tokens.back()};
  AgentGateway gateway(plan.data.episodes, Network().address);
  gateway.start({.id = 1, .prompt = prompt, .draw = {.max_new_tokens = plan.config.rl.rollout.max_new_tokens}});
  while (true) {
    for (AgentEvent& event : gateway.wait()) {
      if (auto* const request = std::get_if<AgentRequest>(&event)) {
        gateway.deliver(request->number, answer_with(reply, std::move(request->sample)));
        continue;
      }
      const auto& [id, episode, failure, never_worked] = std::get<AgentEnding>(event);
      if (failure) throw std::runtime_error(*failure);
      return fmt::format(
          "environment: the agent opens with:\n-----\n{}\n-----\n"
          "environment: with '{}' as every reply, it makes {} and gives {}\n",
          episode.prompt, plan.policy.text->spell(reply), plural(episode.turns, "call"),
          episode.score.abstains ? "no reward" : fmt::format("{}", episode.score.reward));
    }
  }
}

}  // namespace

std::shared_ptr<const EpisodeRules> plan_episodes(const RunPlan& plan, Purpose purpose, Diagnostics& diagnostics) {
  const Config& config = plan.config;
  EnvironmentSettings environment = config.rl.environment;
  if (!environment.is_on()) return nullptr;
  if (environment.observations == ObservationForm::messages && !plan.policy.text->has_chat_template()) {
    diagnostics.refuse(config.place("environment.observations"), "environment.observations",
                       "the model has no chat template; give text");
  }
  environment.concurrency =
      environment.concurrency.value_or(config.generator.max_batch.value * config.generator.workers);
  std::map<std::string, std::optional<std::string>> system_prompts;
  for (const auto& [name, source] : config.train_data)
    system_prompts[name] = data_settings_of(config, name).system_prompt;
  return std::make_shared<EpisodeRules>(
      EpisodeRules{.environment = std::move(environment),
                   .data = config.data,
                   .text = plan.policy.text,
                   .context = plan.policy.summary.context_length,
                   .system_prompts = std::move(system_prompts),
                   .model_name = config.model_path,
                   .endpoint_address = [cluster = purpose == Purpose::train ? config.cluster : ClusterConfig()] {
                     return controller_network(cluster).address;
                   }});
}

std::vector<std::string> environment_columns(const EnvironmentSettings& environment) {
  if (environment.is_agent()) return agent_columns(environment);
  return environments().make(environment.kind, environment)->needed_columns();
}

std::string try_environment(const RunPlan& plan, const Prompt& prompt) {
  const Config& config = plan.config;
  const TextCodec& text = *plan.policy.text;
  EpisodeHost host(plan.data.episodes);
  try {
    if (config.rl.environment.is_agent()) return try_agent(plan, prompt);
    Episode episode = host.open(prompt, {}, config.rl.rollout.max_new_tokens);
    Response& turn = episode.response;
    turn.tokens = text.encode(prompt.label, /*add_special_tokens=*/false);
    if (turn.tokens.empty()) turn.tokens = {episode.prompt_ids.back()};
    turn.versions.resize(turn.tokens.size());
    episode = host.answer(std::move(episode));
    const std::string opening = episode.prompt == prompt.text
                                    ? ""
                                    : fmt::format("environment: opens with:\n-----\n{}\n-----\n", episode.prompt);
    return fmt::format("{}environment: {} gives the turn '{}' {}, and the episode {}\n", opening,
                       config.rl.environment.kind, episode.last_turn, episode.score.reward,
                       episode.done ? "ends" : "goes on");
  } catch (const std::exception& error) {
    throw InputError(
        fmt::format("{}: environment: row {}: {}", config.place("environment.kind"), prompt.row, error.what()));
  }
}

}  // namespace troupe
