#include "pipelines/config/key_table.h"

namespace troupe {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

namespace {

/// Centering needs to know the weight that any other token would have had.
std::optional<std::string> why_not_centred(const LossSettings& loss) {
  if (loss.name != "ppo" && loss.name != "cispo" && loss.name != "importance_sampling") {
    return "algorithm.loss is " + loss.name + ", and not ppo, cispo or importance_sampling";
  }
  if (loss.correction == Correction::sequence) return "algorithm.correction.kind is sequence";
  return std::nullopt;
}

/// DPPO does best on stale samples (docs/learning.md), but a config that shapes PPO's clipping or correction wants PPO.
bool suits_dppo(const Config& config) {
  const AlgorithmSettings& algorithm = config.rl.algorithm;
  const LossSettings& loss = algorithm.loss;
  const LossSettings usual;
  const bool is_off_policy = config.rl.rollout.max_staleness > 0 || config.generator.quantization != Quantization::none;
  const bool clips = algorithm.minibatches > 1 || algorithm.epochs > 1 || loss.clip_low != usual.clip_low ||
                     loss.clip_high != usual.clip_high || loss.dual_clip != usual.dual_clip;
  const auto is_given = [&](const std::string& key) { return config.places.contains("algorithm.correction." + key); };
  const bool corrects = config.centers.value_or(false) || is_given("kind") || is_given("cap") || is_given("floor");
  return is_off_policy && !clips && !corrects;
}

}  // namespace

void add_correction_keys(KeyTable& table, Config& config) {
  AlgorithmSettings& algorithm = config.rl.algorithm;
  table.section("algorithm.correction");
  table.add("kind",
            choice(algorithm.loss.correction, {{"token", Correction::token},
                                               {"sequence", Correction::sequence},
                                               {"mask", Correction::mask},
                                               {"none", Correction::none}}),
            "Importance weights between the sampler and the policy at the start of the step.");
  table.add("cap", number(algorithm.loss.correction_cap, positive),
            "Truncates those weights; mask drops a token whose weight is above it.");
  table.add("floor", number(algorithm.loss.correction_floor, {.high = 1.0, .excludes_high = true}),
            "For mask: drops a token whose weight is below it.");
  table.add("center", or_else("auto", config.centers, flag),
            "Score centering; auto is false, since it has shown no gain in Troupe's experiments.");
  table.add("center_tokens", whole(config.center_tokens, 1),
            "How many of the sampler's likeliest tokens it reads at each position.");
  table.add("max_staleness",
            or_else("null", algorithm.max_token_staleness,
                    [](std::int64_t& versions) { return whole(versions, 0, max_count); }),
            "Tokens that are more versions old than this are left out of the policy's loss.");
}

void derive_correction(Config& config) {
  AlgorithmSettings& algorithm = config.rl.algorithm;
  if (!has_rollouts(config.kind)) return;
  algorithm.loss.name = config.loss.value_or(suits_dppo(config) ? "dppo" : "ppo");
  const bool centers = config.centers.value_or(false) && !why_not_centred(algorithm.loss);
  algorithm.centred_tokens = centers ? config.center_tokens : 0;
}

void check_correction_keys(const Config& config, Diagnostics& diagnostics) {
  constexpr std::int32_t most_centred_tokens = 1024;
  const auto refuse = [&](const std::string& key, const std::string& text) {
    diagnostics.refuse(config.place(key), key, text);
  };
  const LossSettings& loss = config.rl.algorithm.loss;
  if (loss.correction == Correction::mask && loss.correction_cap <= 1.0) {
    refuse("algorithm.correction.cap", "mask would drop tokens on which sampler and policy agree; give more than 1");
  }
  if (const auto why = why_not_centred(loss); why && config.centers.value_or(false)) {
    refuse("algorithm.correction.center", *why + "; give false");
  }
  if (config.center_tokens > most_centred_tokens) {
    refuse("algorithm.correction.center_tokens", "give at most " + std::to_string(most_centred_tokens));
  }
}

std::optional<std::string> why_correction_key_unused(const std::string& key, const Config& config) {
  const AlgorithmSettings& algorithm = config.rl.algorithm;
  const LossSettings& loss = algorithm.loss;
  const std::string name = key.substr(key.rfind('.') + 1);
  if (name == "max_staleness") {
    if (algorithm.max_token_staleness.value_or(-1) < config.rl.rollout.max_staleness) return std::nullopt;
    return "no token is staler than rollout.max_staleness; give less than that";
  }
  if (name == "center_tokens" && algorithm.centred_tokens == 0) return "this run does not centre scores";
  if (name.starts_with("center")) return std::nullopt;
  if (weighs_by_sampler(loss.name)) return loss.name + " uses the ratio to the sampler itself";
  if (name == "cap" && loss.correction == Correction::none) return "algorithm.correction.kind is none";
  if (name == "floor" && loss.correction != Correction::mask) return "only algorithm.correction.kind: mask reads it";
  return std::nullopt;
}

}  // namespace troupe
