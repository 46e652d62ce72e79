#include "pipelines/config/rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <tuple>

#include "engines/algorithms/loss_registry.h"
#include "engines/ops/cpu/instruction_set.h"
#include "pipelines/config/key_table.h"
#include "pipelines/config/lora_keys.h"
#include "pipelines/config/sources.h"

namespace troupe {
namespace {

/// Each sampled token carries the ids that top-k and top-p kept, for the trainer; top-p alone could keep the whole
/// vocabulary.
constexpr std::int32_t max_top_k_with_top_p = 256;
constexpr double sft_rate = 2.0e-5;
constexpr double sft_lora_rate = 1.0e-4;

bool is_one_of(const std::string& name, std::initializer_list<const char*> names) {
  return std::ranges::find(names, name) != names.end();
}

/// An estimator or a loss that a user registers may read any key, so with one no key is reported as having no effect.
bool has_built_in_estimator(const AlgorithmSettings& algorithm) {
  return is_one_of(algorithm.advantage.name, {"gae", "grpo", "dr_grpo", "rloo", "reinforce_pp"});
}

bool has_built_in_loss(const AlgorithmSettings& algorithm) {
  return is_one_of(algorithm.loss.name, {"ppo", "gspo", "cispo", "importance_sampling", "dppo", "m2po"});
}

/// False if the estimator or the loss refuses its settings.
bool check_pieces(const Config& config, Diagnostics& diagnostics) {
  const AlgorithmSettings& algorithm = config.rl.algorithm;
  try {
    std::ignore = advantage_estimators().make(algorithm.advantage.name, algorithm.advantage);
    std::ignore = losses().make(algorithm.loss.name, algorithm.loss);
    return true;
  } catch (const InputError& error) {
    diagnostics.refuse(config.place("algorithm.options"), "algorithm.options", error.what());
    return false;
  }
}

void check_objective(const Config& config, Diagnostics& diagnostics) {
  const AlgorithmSettings& algorithm = config.rl.algorithm;
  const auto refuse = [&](const std::string& key, const std::string& text) {
    diagnostics.refuse(config.place(key), key, text);
  };

  const auto require_command = [&](const std::string& key, const std::string& name, const auto& command) {
    if (name != "command" || !command.empty() || diagnostics.refused(key + "_command")) return;
    diagnostics.refuse(config.place(key), key + "_command", "is required by " + key + ": command; add it");
  };
  require_command("algorithm.advantage", algorithm.advantage.name, algorithm.advantage.command);
  require_command("algorithm.loss", algorithm.loss.name, algorithm.loss.command);
  if (algorithm.loss.dual_clip > 0.0 && algorithm.loss.dual_clip <= 1.0) {
    refuse("algorithm.dual_clip", "give a number above 1, such as 3, or 0 to turn it off");
  }
  check_correction_keys(config, diagnostics);
  const std::int64_t max_length = config.rl.rollout.max_new_tokens;
  if (algorithm.overlong.tokens > max_length && !diagnostics.refused("rollout.max_new_tokens")) {
    refuse("algorithm.overlong.tokens",
           fmt::format("is more than rollout.max_new_tokens; give at most {}", max_length));
  }
  if (algorithm.kl.coef > 0.0 && algorithm.kl.place == KlPlace::loss && algorithm.kl.estimator == KlEstimator::k1) {
    diagnostics.warn(config.place("algorithm.kl.estimator"), "algorithm.kl.estimator",
                     "k1's gradient in the loss is zero on average; give k2 or k3, or set algorithm.kl.in to reward");
  }
}

void check_training(const Config& config, Diagnostics& diagnostics) {
  const RolloutSettings& rollout = config.rl.rollout;
  const AlgorithmSettings& algorithm = config.rl.algorithm;
  const auto refuse = [&](const std::string& key, const std::string& text) {
    diagnostics.refuse(config.place(key), key, text);
  };

  const int least = advantage_estimators().make(algorithm.advantage.name, algorithm.advantage)->min_group_size();
  if (rollout.samples_per_prompt < least && config.rl.learns_from_reward() &&
      !diagnostics.refused("algorithm.advantage")) {
    refuse("rollout.samples_per_prompt",
           fmt::format("{} compares the responses to a prompt, so it learns nothing from {}; give at least {}, or set "
                       "algorithm.advantage to gae",
                       algorithm.advantage.name, rollout.samples_per_prompt, least));
  }
  if (rollout.filter_uniform && rollout.samples_per_prompt < 2) {
    refuse("rollout.filter_uniform", "would filter every group of one response; raise rollout.samples_per_prompt");
  }
  if (config.rl.deterministic && config.generator.quantization != Quantization::none) {
    refuse("generator.quantization", "a deterministic run samples from exact weights; give none");
  }
  if (config.rl.deterministic && cpu_kernels() == nullptr) {
    diagnostics.warn(config.place("run.deterministic"), "run.deterministic",
                     "without the AVX2 or AVX-512 kernels a response depends on its batch, so runs may still differ");
  }
  if (config.rl.deterministic && config.cluster.bf16_weights) {
    refuse("cluster.weight_dtype", "a deterministic run samples from exact weights; give fp32");
  }
  if (rollout.sampling.temperature == 0.0) {
    refuse("rollout.temperature", "training cannot explore at 0; give a number above 0 (eval.temperature may be 0)");
  }
  if (rollout.sampling.top_k == 1) {
    refuse("rollout.top_k", "1 leaves no choice, so every gradient is zero; give at least 2, or 0 for every token");
  }
  if (rollout.sampling.top_p < 1.0 && rollout.sampling.top_k > max_top_k_with_top_p) {
    refuse("rollout.top_k", fmt::format("with rollout.top_p below 1, give at most {}", max_top_k_with_top_p));
  }
  const std::int64_t responses = rollout.prompts_per_step * rollout.samples_per_prompt;
  if (algorithm.minibatches > responses && !diagnostics.refused("rollout")) {
    refuse("algorithm.minibatches",
           fmt::format("a step has only {0} responses (prompts_per_step x samples_per_prompt); give at most {0}",
                       responses));
  }
  if (algorithm.critic_only_steps > 0 && !config.has_critic() && !diagnostics.refused("algorithm.advantage")) {
    refuse("algorithm.critic_only_steps", "there is no critic to train; give 0, or set algorithm.advantage to gae");
  }
}

/// Whether evaluation can report `metric`. Any reward/ or episode/ name passes, since those are not known in advance.
bool is_eval_metric(std::string metric, const Config& config) {
  if (!metric.starts_with("eval/")) return false;
  metric.erase(0, metric.find('/') + 1);
  if (config.eval_data.size() > 1 && config.eval_data.contains(metric.substr(0, metric.find('/')))) {
    metric.erase(0, metric.find('/') + 1);
  }
  if (is_supervised(config.kind))
    return metric == "loss" || (trains_on_pairs(config.kind) && is_one_of(metric, {"accuracy", "margin"}));
  if (metric == "kl") return config.kind == RunKind::distill;
  if (!config.has_reward()) return is_one_of(metric, {"length_mean", "truncated_fraction"});
  const std::int64_t samples = config.rl.eval.samples;
  for (std::int64_t k = 1; k < samples; k *= 2) {
    if (metric == fmt::format("pass@{}", k) || metric == fmt::format("pass@{}", samples) ||
        metric == fmt::format("mean@{}", samples))
      return true;
  }
  return is_one_of(metric, {"reward", "accuracy", "length_mean", "truncated_fraction"}) ||
         metric.starts_with("reward/") || metric.starts_with("episode/");
}

void check_best_metric(const Config& config, Diagnostics& diagnostics) {
  const std::string metric = config.best_by();
  if (metric.empty() || is_eval_metric(metric, config) || diagnostics.refused("eval")) return;
  diagnostics.refuse(
      config.place("checkpoint.best"), "checkpoint.best",
      fmt::format("this run's evaluation does not report '{}'; give a metric such as {}, or null", metric,
                  is_supervised(config.kind) ? "eval/loss"
                  : config.has_reward()      ? "eval/reward or eval/accuracy"
                                             : "eval/kl"));
}

std::optional<std::string> why_nothing_is_clipped(const AlgorithmSettings& algorithm) {
  if (algorithm.minibatches > 1 || algorithm.epochs > 1) return std::nullopt;
  return "nothing is clipped with one update a step; raise algorithm.minibatches or algorithm.epochs";
}

std::optional<std::string> why_unused_in_built_in_loss(const std::string& key, const AlgorithmSettings& algorithm) {
  const LossSettings& loss = algorithm.loss;
  if (key == "algorithm.dual_clip" && loss.name != "ppo") return "only algorithm.loss: ppo reads it";
  if (is_one_of(key, {"algorithm.clip_low", "algorithm.clip_high", "algorithm.dual_clip"})) {
    if (loss.name == "importance_sampling" || loss.name == "m2po") return loss.name + " does not clip";
    if (loss.name != "dppo") return why_nothing_is_clipped(algorithm);
  }
  return std::nullopt;
}

std::optional<std::string> why_unused_in_algorithm(const std::string& key, const RlSettings& settings) {
  const AlgorithmSettings& algorithm = settings.algorithm;
  const std::string& estimator = algorithm.advantage.name;
  if (key == "algorithm.advantage_command" && estimator != "command") return "algorithm.advantage is " + estimator;
  if (key == "algorithm.loss_command" && algorithm.loss.name != "command")
    return "algorithm.loss is " + algorithm.loss.name;
  if (estimator == "command" && is_one_of(key, {"algorithm.gamma", "algorithm.lambda"})) {
    return "the advantage function is given only algorithm.options";
  }
  if (algorithm.loss.name == "command" &&
      is_one_of(key, {"algorithm.clip_low", "algorithm.clip_high", "algorithm.dual_clip"})) {
    return "the loss function does its own clipping";
  }
  if (has_built_in_estimator(algorithm) && estimator != "gae") {
    if (key == "algorithm.lambda") return "only algorithm.advantage: gae reads it";
    if (key == "algorithm.gamma" && estimator != "reinforce_pp") {
      return estimator + " does not discount; algorithm.advantage: gae and reinforce_pp do";
    }
  }
  if (key == "algorithm.options" && !algorithm.advantage.options.empty() && has_built_in_estimator(algorithm) &&
      has_built_in_loss(algorithm)) {
    return "the built-in estimators and losses take no options";
  }
  if (is_one_of(key, {"algorithm.kl.estimator", "algorithm.kl.in"}) && algorithm.kl.coef == 0.0) {
    return "algorithm.kl.coef is 0";
  }
  if (key == "algorithm.overlong.factor" && algorithm.overlong.tokens == 0) return "algorithm.overlong.tokens is 0";
  if (key == "algorithm.m2_limit" && algorithm.loss.name != "m2po") return "only algorithm.loss: m2po reads it";
  return has_built_in_loss(algorithm) ? why_unused_in_built_in_loss(key, algorithm) : std::nullopt;
}

std::optional<std::string> why_unused_in_training(const std::string& key, const Config& config) {
  if (key == "algorithm.kl.model" && config.reference_path && !config.has_reference()) return "algorithm.kl.coef is 0";
  if (is_within(key, "algorithm.correction")) return why_correction_key_unused(key, config);
  if (is_within(key, "algorithm")) return why_unused_in_algorithm(key, config.rl);
  if (is_within(key, "critic") && !config.has_critic()) {
    return config.rl.algorithm.advantage.name + " has no critic; algorithm.advantage: gae adds one";
  }
  if (auto why = why_layout_key_unused(key, config)) return why;
  if (key == "critic.value_clip") return why_nothing_is_clipped(config.rl.algorithm);
  if (key == "rollout.max_filtered" && !config.rl.rollout.filter_uniform) return "rollout.filter_uniform is false";
  if (key == "rollout.kv_on_update" && config.rl.deterministic) return "a deterministic run always recomputes";
  if (key == "rollout.kv_on_update" && config.rl.rollout.max_staleness == 0) {
    return "no response spans an update when rollout.max_staleness is 0";
  }
  return std::nullopt;
}

}  // namespace

bool is_required(const std::string& key, Purpose purpose) {
  if (key == "model.path") return true;
  return purpose == Purpose::train ? key == "run.dir" || key == "data.train" : key == "data.eval";
}

void derive_settings(Config& config) {
  if (is_supervised(config.kind)) config.rl.algorithm = {};  // So that it has no critic or KL penalty.
  derive_lora_rates(config);
  if (is_supervised(config.kind) && config.kind != RunKind::dpo && !config.places.contains("policy.lr")) {
    config.rl.policy.optimizer.lr = config.lora.rank > 0 ? sft_lora_rate : sft_rate;
  }
  config.rl.saves_best = !config.best_by().empty() && (config.rl.checkpoint_every > 0 || config.best_metric != "auto");
  RolloutSettings& rollout = config.rl.rollout;
  if (rollout.sampling.top_p < 1.0 && rollout.sampling.top_k == 0) rollout.sampling.top_k = max_top_k_with_top_p;
  config.rl.algorithm.loss.options = config.rl.algorithm.advantage.options;
  config.rl.algorithm.advantage.has_siblings = rollout.samples_per_prompt > 1;
  for (RewardSettings* reward : each_reward(config)) reward->steps = config.rl.steps;
  derive_distillation(config);
  derive_correction(config);
  derive_shares_device(config);
  derive_agent_defaults(config);

  EvalSettings& eval = config.rl.eval;
  const double temperature = eval.sampling.temperature;
  eval.max_new_tokens = config.eval_max_new_tokens.value_or(rollout.max_new_tokens);
  eval.sampling = rollout.sampling;
  eval.sampling.temperature = temperature;
}

void check_combinations(const Config& config, Purpose purpose, Diagnostics& diagnostics) {
  const bool is_rl = has_rollouts(config.kind);
  check_train_sources(config, diagnostics);
  check_teacher_keys(config, diagnostics);
  if (is_rl) check_reward_keys(config, diagnostics);
  if (is_rl) check_environment_keys(config, diagnostics);
  if (purpose == Purpose::train) {
    check_layout_keys(config, diagnostics);
    check_cluster_keys(config, diagnostics);
    if (config.kind != RunKind::serve) check_best_metric(config, diagnostics);
    if (!is_rl) return;
    check_objective(config, diagnostics);
    if (check_pieces(config, diagnostics)) check_training(config, diagnostics);
  } else if (config.eval_data.empty() && !diagnostics.refused("data.eval")) {
    diagnostics.refuse(config.place("data.eval"), "data.eval", "names no prompts to evaluate on; give a path");
  } else if (config.kind == RunKind::dpo && !config.reference_path && !diagnostics.refused("algorithm.kl.model")) {
    diagnostics.refuse(config.file, "algorithm.kl.model",
                       "is required to evaluate dpo; give the model that the run started from");
  }
}

std::optional<std::string> why_unused(const std::string& key, const Config& config) {
  if (auto why = why_unused_in_kind_of_run(key, config)) return why;
  if (is_within(key, "environment")) return why_environment_key_unused(key, config);
  if (is_within(key, "reward") && !config.rl.environment.uses_reward()) {
    return "the environment gives the rewards; environment.use_reward: true adds this one";
  }
  if (is_within(key, "reward")) return why_reward_key_unused(key, config);
  if (is_within(key, "model.lora")) return why_lora_key_unused(key, config);
  if (is_within(key, "cluster")) return why_cluster_key_unused(key, config);
  if (is_within(key, "data")) return why_data_key_unused(key, config);
  if (is_within(key, "eval") && config.eval_data.empty()) return "there is no data.eval";
  if (key == "checkpoint.best" && !config.best_metric.empty() && config.eval_data.empty()) {
    return "there is no data.eval";
  }
  if (key == "eval.samples" && config.rl.eval.samples > 1 && config.rl.eval.sampling.temperature == 0.0) {
    return "greedy responses are all alike; raise eval.temperature";
  }
  return why_unused_in_training(key, config);
}

}  // namespace troupe
