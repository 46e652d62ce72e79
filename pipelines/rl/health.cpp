#include "pipelines/rl/health.h"

#include <cmath>
#include <string>
#include <string_view>

#include "actors/driver.h"

namespace troupe {
namespace {

std::string describe_responses(const Metrics& metrics) {
  constexpr std::string_view prefix = "verdict/";
  std::string text;
  for (const auto& [name, count] : metrics) {
    if (!name.starts_with(prefix) || count == 0.0) continue;
    text += std::to_string(std::lround(count)) + " " + name.substr(prefix.size()) + ", ";
  }
  return text + std::to_string(std::lround(100.0 * metrics.at("response/truncated_fraction"))) + "% cut off";
}

}  // namespace

void Health::check(std::int64_t step, const Metrics& metrics) {
  // The critic goes first, since values that are not finite also spoil the policy's advantages.
  constexpr std::string_view advice = ", or check the scale of the rewards";
  check_skipped_updates(role::critic, streaks_.critic, step, metrics, *observer_, advice);
  check_skipped_updates(role::policy, streaks_.policy, step, metrics, *observer_, advice);
  check_unscored(metrics);
  if (const auto masked = metrics.find("tokens/masked_fraction"); masked != metrics.end() && masked->second == 1.0) {
    check_failures(
        "steps with nothing to learn from",
        {.count = 1, .last_cause = "every response was cut off, and algorithm.mask_truncated leaves those out"});
  }
  if (needs_varied_rewards_) check_rewards(metrics);
}

void Health::check_failures(const std::string& kind, const Failures& failures) {
  FailureCounts& counts = failures_[kind];
  counts.seen += failures.count;
  if (failures.count == 0 || counts.seen < 2 * counts.told) return;
  counts.told = counts.seen;
  observer_->on_warning(kind + ": " + std::to_string(counts.seen) + " so far; the last cause: " + failures.last_cause);
}

void Health::check_unscored(const Metrics& metrics) {
  const auto errors = metrics.find("verdict/grader_error");
  const bool failed = !metrics.contains("reward/mean") && errors != metrics.end() && errors->second > 0.0;
  unscored_streak_ = failed ? unscored_streak_ + 1 : 0;
  if (unscored_streak_ < max_unscored_streak) return;
  throw RoleError(role::reward,
                  "its failures left " + std::to_string(unscored_streak_) +
                      " steps in a row with nothing to learn from; the log and samples.jsonl give the causes");
}

void Health::check_rewards(const Metrics& metrics) {
  const bool is_flat =
      !metrics.contains("reward/mean") ||
      (compares_siblings_ ? metrics.at("reward/uniform_fraction") == 1.0 : metrics.at("reward/std") == 0.0);
  streaks_.flat = is_flat ? streaks_.flat + 1 : 0;
  if (streaks_.flat != flat_streak_to_warn) return;
  observer_->on_warning("for " + std::to_string(streaks_.flat) + " steps, rewards have not varied" +
                        (compares_siblings_ ? " within any group" : "") + ", so there is nothing to learn from (" +
                        describe_responses(metrics) +
                        "); unless the task is solved, check the reward, the labels and rollout.max_new_tokens");
}

}  // namespace troupe
