#include "pipelines/plan/prompt_plan.h"

#include <limits>
#include <set>

#include "engines/data/joined_sources.h"
#include "engines/rewards/built_in_rewards.h"
#include "engines/rewards/reward_placement.h"
#include "engines/rewards/trial.h"
#include "pipelines/config/sources.h"
#include "pipelines/plan/attempt.h"
#include "pipelines/plan/episode_rules.h"
#include "pipelines/rl/rollout.h"

namespace troupe {
namespace {

class PromptPlanner {
 public:
  PromptPlanner(RunPlan& plan, Diagnostics& diagnostics)
      : plan_(plan), config_(plan.config), diagnostics_(diagnostics) {
    const EnvironmentSettings& environment = config_.rl.environment;
    const bool lacks_rewards =
        !uses_default_reward(config_) && sources_without_reward(config_) != config_.rl.unrewarded_sources;
    if (plan_.reward && environment.uses_reward() && !lacks_rewards) {
      // Asking for its columns starts a Python script, which keeps running only if this process is the one that scores.
      const bool scores_here = config_.cluster.launcher == LauncherKind::in_process;
      reward_ = scores_here ? plan_.reward : make_reward_on(whole_reward(config_), config_.placement);
    }
    if (!environment.is_on() || diagnostics_.refused("environment")) return;
    // Making the environment also checks it. The config's rules cannot: other hosts apply them too, and need not have
    // the command.
    attempt(config_, diagnostics_, environment.runs_command() ? "environment.command" : "environment.options",
            [&] { environment_columns_ = environment_columns(environment); });
  }

  void load_training() {
    if (diagnostics_.refused("data.train")) return;
    std::vector<NamedPrompts> parts;
    for (const auto& [name, source] : config_.train_data) {
      if (auto prompts = load("data.train", name, source.path))
        parts.push_back({name, std::move(prompts), source.weight});
    }
    if (parts.size() < config_.train_data.size() || parts.empty()) return;
    if (config_.train_data.contains("")) {
      plan_.data.train = parts.front().prompts;
      return;
    }
    plan_.data.train = mix_prompts(std::move(parts));
    if (!reward_ || diagnostics_.refused("reward")) return;
    // A source of little weight may not be drawn until the run is hours old.
    for (const Prompt& first : first_prompts(plan_)) {
      if (!config_.rl.rewards(first.source)) continue;
      attempt(config_, diagnostics_, source_key("data.train", first.source), [&] { try_reward_on(plan_, first); });
    }
  }

  void load_evaluation() {
    for (const auto& [name, source] : config_.eval_data) {
      if (auto prompts = load("data.eval", name, source)) {
        plan_.data.eval.push_back({name, mix_prompts({{name, std::move(prompts)}})});
      }
    }
  }

 private:
  [[nodiscard]] PromptLimits limits_of(const std::string& source) {
    PromptLimits limits{.max_prompt_tokens = static_cast<std::size_t>(plan_.policy.summary.context_length - 1)};
    std::set<std::string> columns(environment_columns_.begin(), environment_columns_.end());
    if (reward_ && config_.rl.rewards(source)) {
      const std::shared_ptr<Reward> own = reward_for_source(reward_, source);
      if (own->needs_label())
        limits.label_problem = [own](const std::string& label) { return own->label_problem(label); };
      const bool is_default = &reward_of(config_, source) == &config_.reward;
      attempt(config_, diagnostics_, is_default ? "reward.kind" : source_key("data.train", source) + ".reward", [&] {
        for (std::string& column : own->needed_columns()) columns.insert(std::move(column));
      });
    }
    limits.needed_columns.assign(columns.begin(), columns.end());
    return limits;
  }

  std::shared_ptr<const PromptSource> load(const std::string& section, const std::string& name,
                                           const DataSource& path) {
    const std::string key = source_key(section, name);
    const PromptLimits limits = limits_of(name);
    LoadedPrompts loaded;
    attempt(config_, diagnostics_, key,
            [&] { loaded = load_prompts(path, data_settings_of(config_, name), plan_.policy.text, limits); });
    for (const std::string& warning : loaded.warnings) diagnostics_.warn(config_.place(key), key, warning);
    plan_.data_summaries[key] = loaded.summary;
    return loaded.prompts;
  }

  RunPlan& plan_;
  const Config& config_;
  Diagnostics& diagnostics_;
  std::shared_ptr<Reward> reward_;  ///< Null if none reads the rows.
  std::vector<std::string> environment_columns_;
};

void count_steps(RunPlan& plan, Diagnostics& diagnostics) {
  Config& config = plan.config;
  if (!config.epochs || !plan.data.train) return;
  const std::int64_t each = config.rl.rollout.prompts_per_step;
  config.rl.steps = (*config.epochs * static_cast<std::int64_t>(plan.data.train->size()) + each - 1) / each;
  if (config.rl.steps > std::numeric_limits<std::int32_t>::max()) {
    diagnostics.refuse(config.place("run.epochs"), "run.epochs", "makes more steps than run.steps could be; lower it");
  }
  for (RewardSettings* reward : each_reward(config)) reward->steps = config.rl.steps;
  // A script is told the number of steps, which was not known when the reward was made.
  if (plan.reward) plan.reward = make_reward_on(whole_reward(config), config.placement);
}

}  // namespace

void plan_prompts(RunPlan& plan, Purpose purpose, Diagnostics& diagnostics) {
  PromptPlanner planner(plan, diagnostics);
  if (purpose == Purpose::train) planner.load_training();
  if (!diagnostics.refused("data.eval")) planner.load_evaluation();
  count_steps(plan, diagnostics);
  if (const Config& config = plan.config;
      plan.data.train && config.has_critic() && config.rl.algorithm.critic_only_steps >= config.rl.steps) {
    diagnostics.warn(config.place("algorithm.critic_only_steps"), "algorithm.critic_only_steps",
                     "covers all of the run's steps, so the policy is never trained");
  }
}

std::vector<Prompt> first_prompts(const RunPlan& plan) {
  const PromptSource& prompts = *(plan.data.train ? plan.data.train : plan.data.eval.front().prompts);
  std::vector<Prompt> firsts{prompts.at(0)};
  std::size_t next = 0;
  for (const SourceShare& share : prompts.shares()) {
    next += static_cast<std::size_t>(share.rows);
    if (next < prompts.size()) firsts.push_back(prompts.at(next));
  }
  return firsts;
}

std::string try_reward_on(const RunPlan& plan, const Prompt& prompt) {
  return try_reward(reward_of(plan.config, prompt.source), score_request(prompt, {}, {.step = 1}),
                    plan.policy.text.get());
}

}  // namespace troupe
