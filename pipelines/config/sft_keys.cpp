#include <algorithm>
#include <array>

#include "pipelines/config/key_table.h"
#include "pipelines/config/serve_keys.h"

namespace troupe {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void add_sft_keys(KeyTable& table, SftConfig& sft) {
  table.section("sft");
  table.add("batch_size", whole(sft.batch_size, 1, max_count), "Examples in a step, over all workers.");
  table.add("epochs", whole(sft.epochs, 1, max_count), "Passes over the data, unless run.steps is given.");
  table.add("max_tokens", or_else("auto", sft.max_tokens, [](std::int64_t& tokens) { return whole(tokens, 2); }),
            "A longer example is a bad row; auto is the model's context.");
}

std::optional<std::string> why_unused_in_kind_of_run(const std::string& key, const Config& config) {
  static constexpr std::array rl_only = {
      "environment",      "data.label_key",      "reward",          "rollout",
      "generator",        "algorithm",           "critic",          "eval.samples",
      "eval.temperature", "eval.max_new_tokens", "run.log_samples", "run.deterministic"};
  static constexpr std::array sft_only = {"sft", "data.messages_key", "data.completion_key"};
  if (config.kind == RunKind::serve || is_within(key, "serve")) return why_unused_in_server(key, config);
  const auto holds_key = [&](const char* section) { return is_within(key, section); };
  if (config.kind == RunKind::rl) {
    if (std::ranges::any_of(sft_only, holds_key)) return "only run.kind: sft reads it";
    return std::nullopt;
  }
  if (std::ranges::any_of(rl_only, holds_key)) return "only run.kind: rl reads it";
  const bool counts_steps = config.places.contains("run.steps");
  if (key == "sft.epochs" && counts_steps) return "run.steps is given";
  if (key == "run.steps" && !counts_steps) return "it follows from sft.epochs";
  return std::nullopt;
}

}  // namespace troupe
