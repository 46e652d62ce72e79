#include <ATen/TensorOperators.h>

#include <utility>

#include "engines/algorithms/built_in_losses.h"
#include "engines/algorithms/unmasked_tokens.h"

namespace troupe {
namespace {

constexpr double max_log_ratio = 20.0;

at::Tensor bounded_ratio(const at::Tensor& logprobs, const at::Tensor& baseline) {
  return (logprobs - baseline).clamp(-max_log_ratio, max_log_ratio).exp();
}

class PpoLoss final : public Loss {
 public:
  explicit PpoLoss(LossSettings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    const UnmaskedTokens tokens(input);
    const at::Tensor logprobs = tokens.outputs();
    const at::Tensor proximal =
        tokens.has(column::proximal_logprobs) ? tokens.column(column::proximal_logprobs) : logprobs.detach();

    Totals totals;
    at::Tensor token_losses = surrogate(bounded_ratio(logprobs, proximal), tokens.column(column::advantages), totals);

    const bool corrects = settings_.correction == Correction::token;
    if (corrects || tokens.has(column::sampler_logprobs)) {
      const at::Tensor sampler = tokens.column(column::sampler_logprobs);
      const at::Tensor importance = bounded_ratio(proximal, sampler);
      totals[total::logprob_gap] = plain_sum((proximal - sampler).abs());
      totals[total::ratio] = plain_sum(importance);
      totals[total::ratio_squared] = plain_sum(importance.square());
      if (corrects) token_losses = token_losses * importance.clamp_max(settings_.correction_cap);
    }
    return {.loss = tokens.weighted_sum(token_losses), .totals = std::move(totals)};
  }

  [[nodiscard]] bool separates_by_token() const override { return true; }

  [[nodiscard]] bool ignores(const TrainingResponse& response) const override {
    const auto advantages = response.columns.find(column::advantages);
    if (advantages == response.columns.end()) return false;  // So that `evaluate` names what is missing.
    for (std::size_t t = 0; t < response.weights.size(); ++t) {
      if (response.weights[t] != 0.0F && advantages->second.at(t) != 0.0F) return false;
    }
    return true;
  }

 private:
  [[nodiscard]] at::Tensor surrogate(const at::Tensor& ratio, const at::Tensor& advantages, Totals& totals) const {
    const at::Tensor plain = -advantages * ratio;
    const at::Tensor clipped = -advantages * ratio.clamp(1.0 - settings_.clip_low, 1.0 + settings_.clip_high);
    const at::Tensor clip_acts = clipped > plain;
    totals[total::clipped] = plain_sum(clip_acts);

    at::Tensor pessimistic = clipped.where(clip_acts, plain);
    if (settings_.dual_clip == 0.0) return pessimistic;
    return pessimistic.minimum(-advantages * settings_.dual_clip).where(advantages < 0, pessimistic);
  }

  LossSettings settings_;
};

}  // namespace

std::shared_ptr<Loss> make_ppo_loss(const LossSettings& settings) {
  return std::make_shared<PpoLoss>(settings);
}

}  // namespace troupe
