#include "engines/algorithms/policy_loss.h"

#include <ATen/TensorOperators.h>

#include "engines/algorithms/bounds.h"
#include "engines/algorithms/candidate_terms.h"
#include "messages/training.h"

namespace troupe {
namespace {

/// The differentiable form of `kl_estimate`.
at::Tensor kl_estimates(KlEstimator estimator, const at::Tensor& log_ratios) {
  if (estimator == KlEstimator::k1) return log_ratios;
  if (estimator == KlEstimator::k2) return 0.5 * log_ratios.square();
  const at::Tensor bounded = log_ratios.clamp(-bound::log_ratio, bound::log_ratio);
  return (bounded.neg().expm1() + bounded).clamp_max(bound::k3);
}

/// Weights the losses by the proximal policy's ratio to the sampler's, and measures how far apart the two are.
at::Tensor corrected(const at::Tensor& token_losses, const at::Tensor& proximal, const UnmaskedTokens& tokens,
                     const LossSettings& settings, Totals& totals) {
  const Correction kind = settings.correction;
  if (kind == Correction::none && !tokens.has(column::sampler_logprobs)) return token_losses;

  const at::Tensor gaps = proximal - tokens.column(column::sampler_logprobs);
  const at::Tensor ratios = bounded_ratio(kind == Correction::sequence ? tokens.response_sums(gaps) : gaps);
  tokens.add_total(totals, total::logprob_gap, gaps.abs());
  tokens.add_total(totals, total::ratio, ratios);
  tokens.add_total(totals, total::ratio_squared, ratios.square());
  if (kind == Correction::none) return token_losses;

  const bool masks = kind == Correction::mask;
  at::Tensor outside = ratios > settings.correction_cap;
  if (masks) outside = outside.logical_or(ratios < settings.correction_floor);
  tokens.add_total(totals, total::capped, outside);
  return token_losses * ratios.masked_fill(outside, masks ? 0.0 : settings.correction_cap);
}

}  // namespace

at::Tensor bounded_ratio(const at::Tensor& log_ratios) {
  return log_ratios.clamp(-bound::log_ratio, bound::log_ratio).exp();
}

LossOutput PolicyLoss::evaluate(const LossInput& input) const {
  const UnmaskedTokens tokens(input, /*whole_responses=*/!separates_by_token());
  const at::Tensor logprobs = tokens.outputs();
  const at::Tensor proximal =
      tokens.has(column::proximal_logprobs) ? tokens.column(column::proximal_logprobs) : logprobs.detach();
  Totals totals{{total::clipped, 0.0}};
  at::Tensor advantages = tokens.column(column::advantages);
  const bool distils_top_k = settings_.teacher_coef != 0.0 && tokens.has(column::teacher_candidates);
  if (settings_.teacher_coef != 0.0 && !distils_top_k) {
    const at::Tensor kl = proximal - tokens.column(column::teacher_logprobs);
    tokens.add_total(totals, total::teacher_kl, kl);
    advantages = advantages - (settings_.teacher_coef * kl);
  }
  const Surrogate own =
      surrogate({.logprobs = logprobs, .log_ratios = logprobs - proximal, .advantages = advantages}, tokens);

  if (own.clipped.defined()) tokens.add_total(totals, total::clipped, own.clipped);
  at::Tensor token_losses = corrected(own.losses, proximal, tokens, settings_, totals);
  if (tokens.has(column::sampler_candidates))
    token_losses = token_losses + (advantages * expected_score(tokens, settings_));
  if (distils_top_k) {
    const at::Tensor kl = forward_kl_to_teacher(tokens);
    tokens.add_total(totals, total::teacher_kl, kl);
    token_losses = token_losses + (settings_.teacher_coef * kl);
  }
  if (settings_.entropy_coef != 0.0) token_losses = token_losses - (settings_.entropy_coef * tokens.entropy());
  if (settings_.kl_coef != 0.0) {
    const at::Tensor kl = kl_estimates(settings_.kl_estimator, logprobs - tokens.column(column::reference_logprobs));
    tokens.add_total(totals, total::kl, kl);
    token_losses = token_losses + (settings_.kl_coef * kl);
  }
  return {.loss = tokens.weighted_sum(token_losses), .totals = std::move(totals)};
}

bool PolicyLoss::ignores(const TrainingResponse& response) const {
  const auto advantages = response.columns.find(column::advantages);
  if (advantages == response.columns.end()) return false;  // So that `evaluate` names what is missing.
  const bool regularises = settings_.entropy_coef != 0.0 || settings_.kl_coef != 0.0 || settings_.teacher_coef != 0.0;
  for (std::size_t t = 0; t < response.weights.size(); ++t) {
    if (response.weights[t] != 0.0F && (regularises || advantages->second.at(t) != 0.0F)) return false;
  }
  return true;
}

}  // namespace troupe
