#include <ATen/TensorOperators.h>

#include <utility>

#include "engines/algorithms/bounds.h"
#include "engines/algorithms/built_in_losses.h"
#include "engines/algorithms/policy_loss.h"

namespace troupe {
namespace {

class ClippingLoss : public PolicyLoss {
 public:
  using PolicyLoss::PolicyLoss;

 protected:
  [[nodiscard]] at::Tensor clip(const at::Tensor& ratios) const {
    return ratios.clamp(1.0 - settings().clip_low, 1.0 + settings().clip_high);
  }

  /// The larger of the losses with and without clipping.
  [[nodiscard]] Surrogate pessimistic(const at::Tensor& ratios, const at::Tensor& advantages) const {
    const at::Tensor unclipped = -advantages * ratios;
    const at::Tensor clipped = -advantages * clip(ratios);
    const at::Tensor clip_acts = clipped > unclipped;
    return {.losses = clipped.where(clip_acts, unclipped), .clipped = clip_acts};
  }
};

class PpoLoss final : public ClippingLoss {
 public:
  using ClippingLoss::ClippingLoss;

 private:
  [[nodiscard]] Surrogate surrogate(const Terms& terms, const UnmaskedTokens& /*tokens*/) const override {
    Surrogate result = pessimistic(bounded_ratio(terms.log_ratios), terms.advantages);
    if (const double cap = settings().dual_clip; cap != 0.0) {
      result.losses = result.losses.minimum(-terms.advantages * cap).where(terms.advantages < 0, result.losses);
    }
    return result;
  }
};

class GspoLoss final : public ClippingLoss {
 public:
  using ClippingLoss::ClippingLoss;

  [[nodiscard]] bool separates_by_token() const override { return false; }

 private:
  [[nodiscard]] Surrogate surrogate(const Terms& terms, const UnmaskedTokens& tokens) const override {
    // The ratio has the whole response's value but each token's own gradient, so advantages may differ within a
    // response.
    const at::Tensor log_ratios =
        tokens.response_means(terms.log_ratios.detach()) + (terms.logprobs - terms.logprobs.detach());
    return pessimistic(log_ratios.clamp_max(bound::gspo_log_ratio).exp(), terms.advantages);
  }
};

class CispoLoss final : public ClippingLoss {
 public:
  using ClippingLoss::ClippingLoss;

 private:
  [[nodiscard]] Surrogate surrogate(const Terms& terms, const UnmaskedTokens& /*tokens*/) const override {
    const at::Tensor ratios = bounded_ratio(terms.log_ratios.detach());
    const at::Tensor clipped = clip(ratios);
    return {.losses = -clipped * terms.advantages * terms.logprobs, .clipped = clipped != ratios};
  }
};

class ImportanceSamplingLoss final : public PolicyLoss {
 public:
  using PolicyLoss::PolicyLoss;

 private:
  [[nodiscard]] Surrogate surrogate(const Terms& terms, const UnmaskedTokens& /*tokens*/) const override {
    return {.losses = -terms.advantages * bounded_ratio(terms.log_ratios)};
  }
};

/// Weights the advantage by the ratio to the sampler itself, which leaves nothing to correct.
class SamplerRatioLoss : public PolicyLoss {
 public:
  explicit SamplerRatioLoss(LossSettings given) : PolicyLoss(uncorrected(std::move(given))) {}

 protected:
  [[nodiscard]] Surrogate surrogate(const Terms& terms, const UnmaskedTokens& tokens) const override {
    return {.losses = -terms.advantages * bounded_ratio(terms.logprobs - tokens.column(column::sampler_logprobs))};
  }

 private:
  static LossSettings uncorrected(LossSettings given) {
    given.correction = Correction::none;
    return given;
  }
};

class DppoLoss final : public SamplerRatioLoss {
 public:
  using SamplerRatioLoss::SamplerRatioLoss;

 private:
  [[nodiscard]] Surrogate surrogate(const Terms& terms, const UnmaskedTokens& tokens) const override {
    const at::Tensor rise = terms.logprobs.detach().exp() - tokens.column(column::sampler_logprobs).exp();
    const at::Tensor dropped =
        (rise > settings().clip_high)
            .where(terms.advantages > 0, (rise < -settings().clip_low).logical_and(terms.advantages < 0));
    return {.losses = SamplerRatioLoss::surrogate(terms, tokens).losses.masked_fill(dropped, 0), .clipped = dropped};
  }
};

class M2poLoss final : public SamplerRatioLoss {
 public:
  using SamplerRatioLoss::SamplerRatioLoss;

 private:
  [[nodiscard]] Surrogate surrogate(const Terms& terms, const UnmaskedTokens& tokens) const override {
    Surrogate result = SamplerRatioLoss::surrogate(terms, tokens);
    if (!tokens.has(column::dropped)) return result;
    const at::Tensor dropped = tokens.column(column::dropped) != 0;
    return {.losses = result.losses.masked_fill(dropped, 0), .clipped = dropped};
  }
};

}  // namespace

std::shared_ptr<Loss> make_ppo_loss(const LossSettings& settings) {
  return std::make_shared<PpoLoss>(settings);
}

std::shared_ptr<Loss> make_gspo_loss(const LossSettings& settings) {
  return std::make_shared<GspoLoss>(settings);
}

std::shared_ptr<Loss> make_cispo_loss(const LossSettings& settings) {
  return std::make_shared<CispoLoss>(settings);
}

std::shared_ptr<Loss> make_importance_sampling_loss(const LossSettings& settings) {
  return std::make_shared<ImportanceSamplingLoss>(settings);
}

std::shared_ptr<Loss> make_dppo_loss(const LossSettings& settings) {
  return std::make_shared<DppoLoss>(settings);
}

std::shared_ptr<Loss> make_m2po_loss(const LossSettings& settings) {
  return std::make_shared<M2poLoss>(settings);
}

}  // namespace troupe
