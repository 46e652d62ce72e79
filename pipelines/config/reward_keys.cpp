#include <fmt/format.h>

#include "pipelines/config/key_table.h"

namespace troupe {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void add_reward_keys(KeyTable& table, Config& config) {
  RewardSettings& reward = config.reward;
  table.section("reward");
  table.add("kind", name(reward.kind, rewards().names(), {"model", "http", "command", "[]"}),
            "How responses are scored.");
  table.add("pattern", text(reward.pattern), "For regex: what must match. A capture group must equal the label.");
  table.add("target", whole(reward.target, 1), "For length: the best length, in characters.");
  table.add("answer",
            choice(reward.answer, {{"marked", AnswerPlace::marked}, {"last_number", AnswerPlace::last_number}}),
            "For math: whether a response that marks no answer is read by its last number.");
  table.add("workers", whole(config.reward_workers, 1, max_count), "Processes that score.");
}

void check_reward_keys(const Config& /*config*/, Findings& /*findings*/) {}

std::optional<std::string> why_reward_key_idle(const std::string& key, const Config& config) {
  for (const auto& [owned, kind] :
       {std::pair{"reward.pattern", "regex"}, {"reward.target", "length"}, {"reward.answer", "math"}}) {
    if (key == owned && config.reward.kind != kind) return fmt::format("only reward.kind: {} reads it", kind);
  }
  return std::nullopt;
}

}  // namespace troupe
