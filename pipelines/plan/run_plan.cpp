#include "pipelines/plan/run_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "engines/algorithms/command_algorithms.h"
#include "engines/environments/environment.h"
#include "engines/hub/adapter_source.h"
#include "engines/model/architecture.h"
#include "engines/model/families/families.h"
#include "engines/rewards/reward_files.h"
#include "engines/rewards/reward_placement.h"
#include "engines/scripts/wandb_follower.h"
#include "engines/support/files.h"
#include "engines/support/random.h"
#include "engines/text/text_codec.h"
#include "pipelines/config/lora_keys.h"
#include "pipelines/config/sources.h"
#include "pipelines/plan/attempt.h"
#include "pipelines/plan/budgets.h"
#include "pipelines/plan/episode_rules.h"
#include "pipelines/plan/hub_pins.h"
#include "pipelines/plan/memory_estimate.h"
#include "pipelines/plan/prompt_plan.h"
#include "pipelines/plan/server_checks.h"
#include "pipelines/plan/sft_plan.h"
#include "pipelines/run_folder/run_folder.h"

namespace troupe {
namespace {

bool share_tokens(const TextCodec& first, const TextCodec& second) {
  if (first.vocabulary_size() != second.vocabulary_size()) return false;
  for (Token token = 0; std::cmp_less(token, first.vocabulary_size()); ++token) {
    if (first.token_bytes(token) != second.token_bytes(token)) return false;
  }
  return true;
}

class Planner {
 public:
  Planner(RunPlan& plan, Diagnostics& diagnostics) : plan_(plan), config_(plan.config), diagnostics_(diagnostics) {}

  void check(Purpose purpose) {
    const bool trains = purpose == Purpose::train;
    if (!trains) plan_.config.cluster.launcher = LauncherKind::in_process;
    settle_hardware(plan_.config, diagnostics_);
    if (config_.kind == RunKind::serve) {
      open_policy();
      check_server(config_, diagnostics_);
      if (!plan_.policy.text) return;
      if (config_.has_critic()) attempt("critic.path", [&] { open_critic(); });
      check_layouts(purpose);
      return;
    }
    if (trains) apply_pins(plan_.config, diagnostics_);
    const bool supervised = is_supervised(config_.kind);
    if (config_.has_reward() && !diagnostics_.refused("reward")) make_reward();
    if (EnvironmentSettings& environment = plan_.config.rl.environment; !supervised && environment.runs_command()) {
      attempt("environment.command",
              [&] { environment.scripts = read_scripts(environment.command, environment.folder); });
    }
    if (trains && !supervised) try_algorithm_commands();
    if (trains && config_.wandb) attempt("run.wandb", check_wandb);
    open_policy();
    if (!plan_.policy.text) return;
    if (trains) check_lora_keys(config_, plan_.policy.source, config_.head(), diagnostics_);
    if (trains && config_.with_optimizer) attempt("model.with_optimizer", [&] { check_starting_optimizer(); });
    if (trains && config_.has_critic()) attempt("critic.path", [&] { open_critic(); });
    if (config_.rl.distill && config_.teacher_path) attempt("teacher.path", [&] { open_teacher(); });
    if (config_.reference_path && config_.has_reference() && (trains || supervised))
      attempt("algorithm.kl.model", [&] { open_reference(); });
    if (trains) check_expert_keys();
    const bool reads_rows = !refused_row_settings();
    if (reads_rows) {
      do_without_missing_template();
      if (supervised) {
        plan_examples(plan_, purpose, diagnostics_);
      } else {
        plan_prompts(plan_, purpose, diagnostics_);
      }
    }
    check_budgets(plan_, purpose, diagnostics_);
    check_layouts(purpose);
    if (reads_rows && !supervised) plan_.data.episodes = plan_episodes(plan_, purpose, diagnostics_);
  }

 private:
  template <class Check>
  void attempt(const std::string& key, const Check& run) {
    troupe::attempt(config_, diagnostics_, key, run);
  }

  void make_reward() {
    const bool has_own = std::ranges::any_of(config_.train_data | std::views::values, &TrainSource::has_reward);
    attempt(has_own                          ? "data.train"
            : config_.reward.kind == "regex" ? "reward.pattern"
                                             : "reward.kind",
            [&] {
              for (RewardSettings* reward : each_reward(plan_.config)) {
                if (reward->parts.empty()) keep_scripts(*reward);
              }
              plan_.reward = make_reward_on(whole_reward(config_), config_.placement);
            });
  }

  void try_algorithm_commands() {
    AlgorithmSettings& algorithm = plan_.config.rl.algorithm;
    if (algorithm.advantage.name == "command") {
      attempt("algorithm.advantage_command", [&] {
        algorithm.advantage.scripts = read_scripts(algorithm.advantage.command, {});
        try_command_estimator(algorithm.advantage);
      });
    }
    if (algorithm.loss.name == "command") {
      attempt("algorithm.loss_command", [&] {
        algorithm.loss.scripts = read_scripts(algorithm.loss.command, {});
        LossSettings tried = algorithm.loss;
        tried.kl_coef = algorithm.kl.coef;
        try_command_loss(tried);
      });
    }
  }

  [[nodiscard]] OpenModel open_pinned(const std::string& path, Head head) const {
    return open_checked_model(path, WeightAccess::if_present, head, pinned_base_commit(config_, path));
  }

  void open_policy() {
    if (diagnostics_.refused("model.path")) return;
    attempt("model.path", [&] { plan_.policy = open_pinned(config_.model_path, config_.head()); });
    if (std::error_code ignored; plan_.policy.text || !std::filesystem::is_directory(config_.model_path, ignored))
      return;
    // The weights may be all that is wrong with the folder, and no other check needs them.
    try {
      plan_.policy = open_checked_model(config_.model_path, WeightAccess::none);
    } catch (const InputError&) {
      plan_.policy = {};
    }
  }

  void check_layouts(Purpose purpose) {
    const auto check_split = [&](const std::string& role, const OpenModel& model, std::int64_t ways) {
      if (ways > 1)
        attempt(role + ".tensor_parallel", [&] { check_tensor_parallel(read_architecture(model.source), ways); });
    };
    if (!is_supervised(config_.kind)) check_split("generator", plan_.policy, config_.generator.tensor_parallel);
    if (purpose != Purpose::train) return;
    check_split("policy", plan_.policy, config_.policy.tensor_parallel);
    if (plan_.reference) check_split("policy", *plan_.reference, config_.policy.tensor_parallel);
    if (plan_.critic) check_split("critic", *plan_.critic, config_.critic.tensor_parallel);
    if (plan_.teacher) check_split("teacher", *plan_.teacher, config_.teacher.tensor_parallel);
    if (!can_estimate(plan_, diagnostics_)) return;
    choose_engines(plan_);
    choose_sizes(plan_);
    check_placement(plan_, diagnostics_);
  }

  void check_expert_keys() {
    const auto check = [this](const std::string& key, bool is_set, const OpenModel& model) {
      if (!is_set || model.summary.has_experts) return;
      diagnostics_.refuse(config_.place(key), key, model.source.name + " has no experts; leave it out");
    };
    check("algorithm.routing_replay", config_.rl.algorithm.routing_replay.value_or(false), plan_.policy);
    check("policy.balance_coef", config_.policy.balance_coef > 0.0, plan_.policy);
    if (plan_.critic) check("critic.balance_coef", config_.critic.balance_coef > 0.0, *plan_.critic);
  }

  void check_reads_policy_tokens(const OpenModel& model) const {
    if (!share_tokens(*model.text, *plan_.policy.text)) {
      throw InputError(
          "its tokenizer differs from the policy's, whose tokens it must read; choose a model of the same family");
    }
    if (model.summary.vocabulary_size < plan_.policy.summary.vocabulary_size) {
      throw InputError("its vocab_size is below the policy's, whose ids it must read; choose one at least as large");
    }
  }

  void open_reference() {
    plan_.reference = open_pinned(config_.reference_path.value(), Head::policy);
    check_reads_policy_tokens(*plan_.reference);
  }

  void check_starting_optimizer() const {
    const std::filesystem::path folder = config_.model_path;
    std::error_code missing;
    const bool is_past_start =
        !std::filesystem::is_empty(std::filesystem::path(config_.run_dir) / run_checkpoints_folder, missing);
    if (is_past_start && !missing) return;
    if (!std::filesystem::is_directory(folder / "optimizer", missing)) {
      throw InputError(
          "model.path has no optimiser state; give a folder from a run's checkpoints/, and not its model/");
    }
    const std::filesystem::path settings = folder / "settings.json";  // A server's checkpoint has none.
    const bool is_reward_model = std::filesystem::exists(settings) &&
                                 read_file(settings).find(R"("run.kind": "reward_model")") != std::string::npos;
    if (is_reward_model != (config_.head() == Head::value)) {
      throw InputError("the checkpoint's model has another head than this run's; give false");
    }
    if (std::filesystem::exists(folder / adapter_config_file) == (config_.lora.rank > 0)) return;
    throw InputError(config_.lora.rank > 0
                         ? "the checkpoint's state is of every weight; set model.lora.rank to 0"
                         : "the checkpoint's state is an adapter's; give its rank as model.lora.rank");
  }

  void open_teacher() {
    plan_.teacher = open_pinned(config_.teacher_path.value(), Head::policy);
    check_reads_policy_tokens(*plan_.teacher);
    const std::int64_t vocabulary = plan_.config.rl.distill.value().vocabulary = plan_.policy.summary.vocabulary_size;
    if (config_.distill.top_k <= vocabulary) return;
    diagnostics_.refuse(config_.place("teacher.top_k"), "teacher.top_k",
                        fmt::format("is more than the vocabulary; give at most {}", vocabulary));
  }

  void open_critic() {
    plan_.critic = config_.critic_path ? open_pinned(*config_.critic_path, Head::value) : plan_.policy;
    if (config_.critic_path) check_reads_policy_tokens(*plan_.critic);
    if (config_.kind != RunKind::serve) check_lora_keys(config_, plan_.critic->source, Head::value, diagnostics_);
  }

  /// A config that asks for a template, or for a system prompt, is refused when its rows are loaded.
  void do_without_missing_template() {
    if (plan_.policy.text->has_chat_template() || config_.places.contains("data.chat_template") ||
        config_.data.system_prompt)
      return;
    plan_.config.data.chat_template = false;
    diagnostics_.warn(config_.place("model.path"), "model.path",
                      "has no chat template, so prompts are used as they are; data.chat_template: false says so");
  }

  /// Read with a default in place of a refused setting, good rows would look bad.
  [[nodiscard]] bool refused_row_settings() const {
    constexpr std::array keys{"prompt_key", "label_key",    "messages_key",    "completion_key", "tools_key",
                              "chosen_key", "rejected_key", "prompt_template", "chat_template",  "chat_template_kwargs",
                              "bad_rows"};
    return std::ranges::any_of(keys, [&](const std::string& key) { return diagnostics_.refused("data." + key); });
  }

  RunPlan& plan_;
  const Config& config_;
  Diagnostics& diagnostics_;
};

void fetch(OpenModel& model, const std::string& path, Head head, const std::string& base_commit) {
  model.source = open_model(path, WeightAccess::download, base_commit);
  model.summary = inspect_model(model.source, head);
}

}  // namespace

std::int64_t RunPlan::longest_prompt() const {
  std::size_t longest = 0;
  for (const auto& [key, summary] : data_summaries) longest = std::max(longest, summary.longest);
  return static_cast<std::int64_t>(longest);
}

DataSummary RunPlan::train_summary() const {
  std::optional<DataSummary> all;
  for (const auto& [key, own] : data_summaries) {
    if (!is_within(key, "data.train")) continue;
    all = !all ? own
               : DataSummary{.rows = all->rows + own.rows,
                             .skipped = all->skipped + own.skipped,
                             .shortest = std::min(all->shortest, own.shortest),
                             .longest = std::max(all->longest, own.longest),
                             .checksum = random_bits({all->checksum, own.checksum}),
                             .columns_checksum = random_bits({all->columns_checksum, own.columns_checksum})};
  }
  return all.value_or(DataSummary{});
}

OpenModel open_checked_model(const std::string& path, WeightAccess weights, Head head, const std::string& base_commit) {
  const WeightAccess at_first = weights == WeightAccess::download ? WeightAccess::if_present : weights;
  OpenModel model{.source = open_model(path, at_first, base_commit)};
  if (!model.source.files.contains("config.json")) throw InputError(model.source.name + ": has no config.json");
  model.summary = inspect_model(model.source, head);
  model.text = std::make_shared<const TextCodec>(model.source.name, model.source.files);
  if (std::cmp_greater(model.text->vocabulary_size(), model.summary.vocabulary_size)) {
    throw InputError(
        fmt::format("{}: the tokenizer has {} ids but config.json's vocab_size is {}; use the model's own tokenizer, "
                    "or resize its embeddings",
                    model.source.name, model.text->vocabulary_size(), model.summary.vocabulary_size));
  }
  if (weights == WeightAccess::download) fetch(model, path, head, base_commit);
  return model;
}

RunPlan plan_run(const std::filesystem::path& file, const std::vector<std::string>& overrides, Purpose purpose,
                 Diagnostics& diagnostics) {
  return plan_run(read_config(file, overrides, purpose, diagnostics), purpose, diagnostics);
}

RunPlan plan_run(Config config, Purpose purpose, Diagnostics& diagnostics) {
  RunPlan plan{.config = std::move(config)};
  Planner(plan, diagnostics).check(purpose);
  return plan;
}

void fetch_weights(RunPlan& plan) {
  const Config& config = plan.config;
  fetch(plan.policy, config.model_path, config.head(), pinned_base_commit(config, config.model_path));
  if (plan.critic && config.critic_path) {
    fetch(*plan.critic, *config.critic_path, Head::value, pinned_base_commit(config, *config.critic_path));
  } else if (plan.critic) {
    plan.critic = plan.policy;
  }
  if (plan.reference && config.reference_path) {
    fetch(*plan.reference, *config.reference_path, Head::policy, pinned_base_commit(config, *config.reference_path));
  }
  if (plan.teacher && config.teacher_path) {
    fetch(*plan.teacher, *config.teacher_path, Head::policy, pinned_base_commit(config, *config.teacher_path));
  }
  // A server's clients ask for the model by its name in the config.
  if (config.kind != RunKind::serve) pin_models(plan);
}

}  // namespace troupe
