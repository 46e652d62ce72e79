#include "pipelines/monitor/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "engines/devices/devices.h"
#include "engines/ops/cpu/instruction_set.h"
#include "pipelines/monitor/line_file.h"

namespace troupe {
namespace {

/// A wait that takes a smaller fraction of a step is not reported.
constexpr double notable_share = 0.2;

/// How many steps it takes to judge a metric's level, and its trend.
constexpr std::int64_t level_steps = 5;
constexpr std::int64_t trend_steps = 20;

/// A response this short is a bare answer: it is truncated on purpose, and its entropy is meant to fall.
constexpr double bare_answer_tokens = 8;

std::string percent(double share) {
  return fmt::format("{:.0f}%", 100 * std::clamp(share, 0.0, 1.0));
}

std::string setting(const History& history, const std::string& key) {
  const auto found = history.settings.find(key);
  return found == history.settings.end() ? "" : found->second;
}

double number_setting(const History& history, const std::string& key, double otherwise) {
  return leading_number(setting(history, key)).value_or(otherwise);
}

bool has_environment(const History& history) {
  const std::string kind = setting(history, "environment.kind");
  return !kind.empty() && kind != "none";
}

const Series* series(const History& history, const std::string& name, std::int64_t least_count) {
  const auto found = history.series.find(name);
  return found != history.series.end() && found->second.count >= least_count ? &found->second : nullptr;
}

class Pace {
 public:
  Pace(const Pulse& pulse, const History& history, bool host_prefers_bf16)
      : pulse_(pulse), history_(history), host_prefers_bf16_(host_prefers_bf16) {}

  [[nodiscard]] std::string explain() const {
    if (mean("time/step") <= 0.0) return "";
    const double waiting = share("time/trainer_idle");
    const double saving = share("time/checkpoint");
    const double syncing = share("time/weight_sync");
    const double training = 1.0 - waiting - saving - syncing;
    if (pulse_.status.steps == 0) return explain_service();
    if (saving >= notable_share && saving > std::max({waiting, training, syncing})) {
      return fmt::format("Checkpoints are the bottleneck: they take {} of each step; raise checkpoint.every.",
                         percent(saving));
    }
    if (syncing >= notable_share && syncing > std::max(waiting, training)) {
      return fmt::format("Weight sync is the bottleneck: it takes {} of each step; {}.", percent(syncing),
                         is_inline() || is("cluster.weight_dtype", "bf16") || is("run.deterministic", "true")
                             ? "raise rollout.prompts_per_step to sync less often"
                             : "set cluster.weight_dtype to bf16");
    }
    const bool samples = pulse_.pace.contains("time/generator_idle");
    if (samples && waiting >= notable_share) {
      if (auto cause = explain_wait(waiting, training)) return *cause;
    }
    return fmt::format("The {} is the bottleneck: training takes {} of each step; {}.", trainer_name(),
                       percent(training), trainer_remedy());
  }

 private:
  [[nodiscard]] double mean(const std::string& name) const {
    const auto found = pulse_.pace.find(name);
    return found == pulse_.pace.end() ? 0.0 : found->second;
  }

  [[nodiscard]] double share(const std::string& name) const { return mean(name) / mean("time/step"); }

  /// The utilisation of the role's busiest worker.
  [[nodiscard]] double busy(const char* role) const {
    double most = 0.0;
    for (std::size_t i = 0; i < std::min(pulse_.busy.size(), pulse_.status.workers.size()); ++i) {
      if (pulse_.status.workers[i].role == role) most = std::max(most, pulse_.busy[i]);
    }
    return most;
  }

  [[nodiscard]] bool is(const char* key, const char* value) const { return setting(history_, key) == value; }
  [[nodiscard]] bool is_inline() const { return is("cluster.launcher", "inline"); }
  [[nodiscard]] bool critic_leads() const { return busy(role::critic) > busy(role::policy); }
  [[nodiscard]] const char* trainer_name() const { return critic_leads() ? "critic's trainer" : "trainer"; }

  [[nodiscard]] std::string more_workers(const char* role) const {
    return fmt::format("raise {}.workers{}", role, is_inline() ? " under a cluster.launcher" : "");
  }

  [[nodiscard]] std::string more_speed(const char* role) const {
    const bool is_here = is_inline() || is("cluster.launcher", "local");
    const bool advises_bf16 = host_prefers_bf16_ && is_here && is("run.dtype", "auto");
    return (advises_bf16 ? "set run.dtype to bf16, or " : "") + more_workers(role);
  }

  [[nodiscard]] std::string trainer_remedy() const {
    if (number_setting(history_, "algorithm.epochs", 1) > 1) return "lower algorithm.epochs";
    return more_speed(critic_leads() ? role::critic : role::policy);
  }

  /// Nothing, if the trainer takes longer than whatever it waits for.
  [[nodiscard]] std::optional<std::string> explain_wait(double waiting, double training) const {
    if (const double scoring = share("time/reward_wait"); scoring >= waiting / 2) {
      if (busy(role::teacher) > busy(role::reward)) {
        return fmt::format("The teacher is the bottleneck: the trainer waits for it for {} of each step; {}.",
                           percent(scoring), more_workers(role::teacher));
      }
      const std::string kind = setting(history_, "reward.kind");
      return fmt::format("The reward is the bottleneck: the trainer waits for scores for {} of each step; {}.",
                         percent(scoring),
                         kind == "command" || kind == "http" ? "raise reward.concurrency" : more_workers(role::reward));
    }
    const double staleness = number_setting(history_, "rollout.max_staleness", 0);
    const double resting = share("time/generator_idle");
    if (const double both_idle = waiting + resting - 1.0; has_environment(history_) && both_idle >= notable_share) {
      return fmt::format(
          "The environment is the bottleneck: the trainer and the generator both wait for {} of each step; raise "
          "environment.concurrency, or rollout.max_staleness to have more episodes under way.",
          percent(both_idle));
    }
    const bool must_share_device = is("policy.offload", "all") || is("critic.offload", "all");
    if (staleness == 0 && resting >= notable_share && !must_share_device) {
      return fmt::format(
          "The generator and the trainer alternate, idle for {} and {} of each step; raise rollout.max_staleness "
          "from 0 to overlap them.",
          percent(resting), percent(waiting));
    }
    if (const auto wanted = staleness_for_longest_response(); wanted && *wanted > staleness && !must_share_device) {
      return fmt::format(
          "Long responses hold up the trainer, which waits for {} of each step; raise rollout.max_staleness from "
          "{:.0f} to {:.0f}.",
          percent(waiting), staleness, std::min(*wanted, 2 * staleness + 2));
    }
    if (1.0 - resting < training) return std::nullopt;
    const bool can_quantize =
        is("generator.quantization", "none") && !is("run.device", "cuda") && !is("run.deterministic", "true");
    return fmt::format("The generator is the bottleneck: the trainer waits for it for {} of each step; {}{}.",
                       percent(waiting), more_speed(role::generator),
                       can_quantize ? ", or on a CPU set generator.quantization to int8" : "");
  }

  /// A response may last for max_staleness + 1 steps. With full batches, a step's tokens take `decode_steps`, so a
  /// response that needs more than that many times as long leaves the batch underfilled and the trainer waiting.
  [[nodiscard]] std::optional<double> staleness_for_longest_response() const {
    const Series* longest = series(history_, "response/length_max", 1);
    const Series* usual = series(history_, "response/length_mean", 1);
    const double slots =
        number_setting(history_, "generator.max_batch", 0) * number_setting(history_, "generator.workers", 1);
    const double decode_steps = slots > 0 ? mean("tokens/trained") / slots : 0.0;
    if (longest == nullptr || usual == nullptr || decode_steps <= 0.0 || longest->recent < 1.5 * usual->recent) {
      return std::nullopt;
    }
    return std::round(longest->recent / decode_steps) - 1.0;
  }

  /// A server has no last step, and works only when its clients ask.
  [[nodiscard]] std::string explain_service() const {
    const char* busiest = busy(role::generator) > busy(role::policy) ? role::generator : role::policy;
    if (busy(busiest) < 0.5) {
      return fmt::format("The clients set the pace: no role works for more than {} of the time; send requests ahead.",
                         percent(busy(busiest)));
    }
    return fmt::format("The {} is the bottleneck: it works for {} of the time; {}.", busiest, percent(busy(busiest)),
                       more_workers(busiest));
  }

  const Pulse& pulse_;
  const History& history_;
  bool host_prefers_bf16_;
};

std::optional<std::string> flat_rewards(const History& history) {
  const std::string advantage = setting(history, "algorithm.advantage");
  const char* remedy = "unless the task is solved, check the reward and the labels";
  if (advantage == "gae" || advantage == "reinforce_pp") {
    const Series* spread = series(history, "reward/std", level_steps);
    if (spread == nullptr || spread->recent > 0.0) return std::nullopt;
    return fmt::format("Flat rewards: every response gets the same one; {}.", remedy);
  }
  const Series* uniform = series(history, "reward/uniform_fraction", level_steps);
  if (uniform == nullptr || uniform->recent < 0.9) return std::nullopt;
  return fmt::format("Flat rewards: {} of groups have equal ones and teach nothing; {}.", percent(uniform->recent),
                     remedy);
}

}  // namespace

bool host_prefers_bf16() {
  static const bool prefers = bf16_is_faster() && gpu_count() == 0;
  return prefers;
}

std::string bottleneck(const Pulse& pulse, const History& history, bool prefers_bf16) {
  return Pace(pulse, history, prefers_bf16).explain();
}

std::vector<std::string> training_warnings(const History& history) {
  std::vector<std::string> warnings;
  if (!history.series.contains("reward/mean")) return warnings;  // Falling entropy is what supervised training is for.
  if (auto flat = flat_rewards(history)) warnings.push_back(std::move(*flat));

  const bool bare_answers = number_setting(history, "rollout.max_new_tokens", INFINITY) <= bare_answer_tokens;
  if (const Series* entropy = series(history, "policy/entropy", trend_steps);
      entropy != nullptr && entropy->recent < 0.2 * entropy->early && !bare_answers) {
    warnings.push_back(
        fmt::format("Entropy is collapsing, from {:.3g} to {:.2g}; lower policy.lr, or raise "
                    "algorithm.entropy_coef.",
                    entropy->early, entropy->recent));
  }
  if (const Series* gap = series(history, "offpolicy/logprob_gap", trend_steps);
      gap != nullptr && gap->recent > std::max(0.1, 2 * gap->early)) {
    warnings.push_back(
        fmt::format("The log-probability gap is growing, from {:.2g} to {:.2g}; lower policy.lr or "
                    "rollout.max_staleness.",
                    gap->early, gap->recent));
  }
  const bool cut_on_purpose = bare_answers || setting(history, "rollout.ignore_eos") == "true";
  if (const Series* cut = series(history, "response/truncated_fraction", 1);
      cut != nullptr && cut->recent > 0.25 && !cut_on_purpose) {
    warnings.push_back(
        fmt::format("{} of responses are truncated; raise rollout.max_new_tokens{}.", percent(cut->recent),
                    has_environment(history) ? ", environment.max_turns or environment.max_turn_tokens" : ""));
  }
  return warnings;
}

}  // namespace troupe
