#include "pipelines/config/key_table.h"
#include "pipelines/config/paths.h"
#include "pipelines/config/sources.h"

namespace troupe {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void add_teacher_keys(KeyTable& table, Config& config) {
  table.section("teacher");
  table.add("path",
            or_else("null", config.teacher_path, [](std::string& model) { return path(model, resolve_model_path); }),
            "The frozen model that distill learns from, with the policy's tokenizer.");
  table.add("top_k", whole(config.distill.top_k, 0),
            "0 is reverse KL on the sampled token; above 0, forward KL on so many of the teacher's likeliest.");
  table.add("coef", number(config.distill.coef, positive), "The weight of that KL.");
  table.add("reward_coef", number(config.distill.reward_coef, non_negative),
            "The weight of the reward's advantages beside it; with 0 the reward only measures.");
  add_rank_layout(table, config.teacher);
  table.add("micro_batch_tokens", auto_size(config.teacher.micro_batch_tokens), "As the policy's.");
}

void derive_distillation(Config& config) {
  if (config.kind != RunKind::distill) return;
  RlSettings& rl = config.rl;
  rl.distill = config.distill;
  rl.has_reward = config.has_reward();
  if (!uses_default_reward(config) && !rl.environment.is_on()) rl.unrewarded_sources = sources_without_reward(config);
  // Without a reward, evaluation measures only the KL, of which greedy responses give no estimate.
  if (!rl.has_reward && !config.places.contains("eval.temperature")) {
    rl.eval.sampling.temperature = rl.rollout.sampling.temperature;
  }
}

void check_teacher_keys(const Config& config, Diagnostics& diagnostics) {
  if (config.kind != RunKind::distill) return;
  const auto refuse = [&](const std::string& key, const std::string& text) {
    if (!diagnostics.refused(key)) diagnostics.refuse(config.place(key), key, text);
  };
  if (!config.teacher_path) refuse("teacher.path", "is required by run.kind: distill; add it");
  if (config.rl.rollout.filter_uniform) {
    refuse("rollout.filter_uniform", "would drop groups that the teacher has something to teach on; give false");
  }
  if (config.rl.learns_from_reward()) return;
  const AlgorithmSettings& algorithm = config.rl.algorithm;
  constexpr const char* no_reward = "this distillation does not learn from a reward; ";
  if (config.has_critic()) refuse("algorithm.advantage", no_reward + std::string("leave it out"));
  if (algorithm.overlong.tokens > 0) refuse("algorithm.overlong.tokens", no_reward + std::string("give 0"));
  if (algorithm.kl.place == KlPlace::reward) refuse("algorithm.kl.in", no_reward + std::string("give loss"));
}

std::optional<std::string> why_unused_in_distillation(const std::string& key, const Config& config) {
  if (config.kind != RunKind::distill) {
    return is_within(key, "teacher") ? std::optional("only run.kind: distill reads it") : std::nullopt;
  }
  const bool needs_reward = is_within(key, "reward") || key == "teacher.reward_coef" || key == "rollout.skip_solved";
  if (needs_reward && !config.has_reward()) return "this distillation has no reward; reward.kind adds one";
  if ((key == "algorithm.advantage" || key == "algorithm.whiten") && !config.rl.learns_from_reward()) {
    return "this distillation does not learn from a reward";
  }
  const bool shapes_advantages = is_within(key, "algorithm.correction") || key.starts_with("algorithm.clip_") ||
                                 key == "algorithm.loss" || key == "algorithm.dual_clip" || key == "algorithm.m2_limit";
  if (shapes_advantages && key != "algorithm.correction.max_staleness" && !config.rl.has_advantages()) {
    return "forward KL alone has no advantages";
  }
  return std::nullopt;
}

}  // namespace troupe
