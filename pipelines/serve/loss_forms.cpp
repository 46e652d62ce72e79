#include "pipelines/serve/loss_forms.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <ranges>

#include "engines/support/error.h"

namespace troupe {
namespace {

struct ServedLoss {
  std::string name;  ///< In the registry.
  std::map<std::string, std::string> columns;
  LossConfig defaults;
};

const std::map<std::string, ServedLoss>& served_losses(bool critic) {
  using Columns = std::map<std::string, std::string>;
  static const Columns proximal{{"logprobs", column::proximal_logprobs}, {"advantages", column::advantages}};
  static const Columns sampled{{"logprobs", column::sampler_logprobs}, {"advantages", column::advantages}};
  static const LossConfig clip{{"clip_low_threshold", 0.8}, {"clip_high_threshold", 1.2}};
  static const std::map<std::string, ServedLoss> of_policy{
      {"cross_entropy", {"cross_entropy", {}, {}}},
      {"importance_sampling", {"importance_sampling", proximal, {}}},
      {"ppo", {"ppo", proximal, clip}},
      {"cispo", {"cispo", proximal, clip}},
      {"gspo", {"gspo", proximal, clip}},
      {"dppo", {"dppo", sampled, {{"delta_low", 0.2}, {"delta_high", 0.2}}}},
      {"dro", {"dro", proximal, {{"beta", 0.05}}}},
      {stable_reinforce, {stable_reinforce, sampled, {{"kl_coeff", 0.01}, {"kl_estimator", "k1"}}}}};
  static const ServedLoss value{
      "value", Columns{{"values", column::old_values}, {"returns", column::returns}}, {{"value_clip", 0.2}}};
  static const std::map<std::string, ServedLoss> of_critic{{"ppo", value}, {"ppo_critic", value}};
  return critic ? of_critic : of_policy;
}

template <class Map>
std::string names_in(const Map& map) {
  return map.empty() ? "none" : fmt::format("{}", fmt::join(map | std::views::keys, ", "));
}

LossConfig with_defaults(const std::string& loss, const LossConfig& given, LossConfig config) {
  for (const auto& [key, value] : given) {
    if (!config.contains(key)) {
      throw InputError(fmt::format("loss_fn_config: {} has no setting '{}'; it has {}", loss, key, names_in(config)));
    }
    const double* const number = std::get_if<double>(&value);
    if (std::holds_alternative<std::string>(config[key])) {
      if (number != nullptr) throw InputError("loss_fn_config: " + key + " must be text");
    } else if (number == nullptr || !std::isfinite(*number) || *number < 0) {
      throw InputError("loss_fn_config: " + key + " must be a number from 0");
    }
    config[key] = value;
  }
  return config;
}

LossSettings loss_settings(const std::string& name, const LossConfig& config) {
  const auto number = [&](const char* key) { return std::get<double>(config.at(key)); };
  LossSettings loss{.name = name, .correction = Correction::none};
  if (config.contains("beta")) loss.options["beta"] = fmt::format("{}", number("beta"));
  if (config.contains("value_clip")) loss.value_clip = number("value_clip");
  if (config.contains("delta_low")) {
    loss.clip_low = number("delta_low");
    loss.clip_high = number("delta_high");
  }
  if (config.contains("clip_low_threshold")) {
    loss.clip_low = 1 - number("clip_low_threshold");
    loss.clip_high = number("clip_high_threshold") - 1;
    if (number("clip_low_threshold") > number("clip_high_threshold")) {
      throw InputError("loss_fn_config: clip_low_threshold is above clip_high_threshold; both are bounds of the ratio");
    }
  }
  if (config.contains("kl_coeff")) {
    const auto& estimator = std::get<std::string>(config.at("kl_estimator"));
    if (estimator != "k1" && estimator != "k3") throw InputError("loss_fn_config: kl_estimator must be k1 or k3");
    loss.kl_coef = number("kl_coeff");
    loss.kl_estimator = estimator == "k1" ? KlEstimator::k1 : KlEstimator::k3;
  }
  return loss;
}

}  // namespace

void LossForm::check_reads(const std::string& loss, const std::string& input) const {
  if (input == loss_input::targets || input == loss_input::weights || columns.contains(input)) return;
  if (input == loss_input::ratio_mask && settings.name == "gspo") return;
  throw InputError(fmt::format("{} does not read the input '{}'; besides target_tokens and weights it reads {}", loss,
                               input, names_in(columns)));
}

LossForm loss_form(const std::string& loss, const LossConfig& config, bool critic) {
  const std::map<std::string, ServedLoss>& known = served_losses(critic);
  if (!known.contains(loss)) {
    throw InputError(
        fmt::format("unknown loss_fn '{}'; a {} takes {}", loss, critic ? "critic" : "policy", names_in(known)));
  }
  const ServedLoss& served = known.at(loss);
  return {.settings = loss_settings(served.name, with_defaults(loss, config, served.defaults)),
          .columns = served.columns};
}

}  // namespace troupe
