#include "pipelines/plan/episode_rules.h"

#include <fmt/format.h>

#include <utility>

#include "engines/environments/episode_host.h"
#include "engines/text/text_codec.h"

namespace troupe {

std::shared_ptr<const EpisodeRules> plan_episodes(const RunPlan& plan, Diagnostics& diagnostics) {
  const Config& config = plan.config;
  EnvironmentSettings environment = config.rl.environment;
  if (!environment.is_on()) return nullptr;
  if (environment.observations == ObservationForm::messages && !plan.policy.text->has_chat_template()) {
    diagnostics.refuse(config.place("environment.observations"), "environment.observations",
                       "the model has no chat template; give text");
  }
  environment.concurrency =
      environment.concurrency.value_or(config.generator.max_batch.value * config.generator.workers);
  return std::make_shared<EpisodeRules>(EpisodeRules{.environment = std::move(environment),
                                                     .data = config.data,
                                                     .text = plan.policy.text,
                                                     .context = plan.policy.summary.context_length});
}

std::string try_environment(const RunPlan& plan, const Prompt& prompt) {
  const Config& config = plan.config;
  const TextCodec& text = *plan.policy.text;
  EpisodeHost host(plan.data.episodes);
  try {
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
