#include "engines/algorithms/stable_reinforce.h"

#include <ATen/TensorOperators.h>

#include "engines/algorithms/built_in_losses.h"
#include "engines/algorithms/policy_loss.h"

namespace troupe {
namespace {

class StableReinforceLoss final : public Loss {
 public:
  explicit StableReinforceLoss(const LossSettings& settings)
      : kl_coef_(settings.kl_coef), estimator_(settings.kl_estimator) {}

  [[nodiscard]] LossOutput evaluate(const LossInput& input) const override {
    LossOutput output = centred_->evaluate(input);
    const UnmaskedTokens tokens(input);
    const at::Tensor log_ratios = tokens.outputs() - tokens.column(column::sampler_logprobs);
    const at::Tensor kl = estimator_ == KlEstimator::k1 ? log_ratios.neg() : bounded_ratio(log_ratios) - 1 - log_ratios;
    output.loss = output.loss + tokens.weighted_sum(kl_coef_ * kl);
    return output;
  }

  [[nodiscard]] bool separates_by_token() const override { return true; }

 private:
  /// Without proximal log-probabilities, CISPO is plain REINFORCE.
  std::shared_ptr<const Loss> centred_ =
      make_cispo_loss({.correction = Correction::mask, .correction_cap = 5.0, .correction_floor = 0.5});
  double kl_coef_;
  KlEstimator estimator_;
};

}  // namespace

std::shared_ptr<Loss> make_stable_reinforce_loss(const LossSettings& settings) {
  return std::make_shared<StableReinforceLoss>(settings);
}

}  // namespace troupe
