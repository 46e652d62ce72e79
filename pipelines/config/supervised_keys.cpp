#include <algorithm>
#include <array>

#include "pipelines/config/key_table.h"
#include "pipelines/config/serve_keys.h"

namespace troupe {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

namespace {

void add_passes(KeyTable& table, const char* section, SupervisedConfig& passes, bool of_pairs) {
  table.section(section);
  table.add("batch_size", whole(passes.batch_size, 1, max_count),
            of_pairs ? "Pairs in a step, over all workers." : "Examples in a step, over all workers.");
  table.add("epochs", whole(passes.epochs, 1, max_count), "Passes over the data, unless run.steps is given.");
  table.add("max_tokens", or_else("auto", passes.max_tokens, [](std::int64_t& tokens) { return whole(tokens, 2); }),
            of_pairs ? "A pair with a longer side is a bad row; auto is the model's context."
                     : "A longer example is a bad row; auto is the model's context.");
}

}  // namespace

void add_supervised_keys(KeyTable& table, Config& config) {
  add_passes(table, "sft", config.sft, /*of_pairs=*/false);
  add_passes(table, "dpo", config.dpo, /*of_pairs=*/true);
  table.add("beta", number(config.dpo_beta, positive), "A larger one keeps the policy closer to the reference.");
  add_passes(table, "reward_model", config.reward_model, /*of_pairs=*/true);
}

std::optional<std::string> why_unused_in_kind_of_run(const std::string& key, const Config& config) {
  static constexpr std::array rl_only = {
      "environment",      "data.label_key",      "reward",          "rollout",
      "generator",        "algorithm",           "critic",          "eval.samples",
      "eval.temperature", "eval.max_new_tokens", "run.log_samples", "run.deterministic",
      "run.epochs"};
  if (config.kind == RunKind::serve || is_within(key, "serve")) return why_unused_in_server(key, config);
  for (const RunKind kind : {RunKind::sft, RunKind::dpo, RunKind::reward_model}) {
    const bool is_its_own = is_within(key, kind_name(kind)) ||
                            (kind == RunKind::sft && (key == "data.messages_key" || key == "data.completion_key"));
    if (is_its_own && kind != config.kind) return "only run.kind: " + kind_name(kind) + " reads it";
  }
  if ((key == "data.chosen_key" || key == "data.rejected_key") && !trains_on_pairs(config.kind)) {
    return "only run.kind: dpo and reward_model read it";
  }
  if (key == "run.steps" && has_rollouts(config.kind) && config.epochs) return "it follows from run.epochs";
  if (auto why = why_unused_in_distillation(key, config)) return why;
  if (!is_supervised(config.kind) || (key == "algorithm.kl.model" && config.has_reference())) return std::nullopt;
  if (std::ranges::any_of(rl_only, [&](const char* section) { return is_within(key, section); }))
    return "only run.kind: rl and distill read it";
  const std::string epochs = kind_name(config.kind) + ".epochs";
  const bool counts_steps = config.places.contains("run.steps");
  if (key == epochs && counts_steps) return "run.steps is given";
  if (key == "run.steps" && !counts_steps) return "it follows from " + epochs;
  return std::nullopt;
}

}  // namespace troupe
