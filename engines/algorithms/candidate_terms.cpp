#include "engines/algorithms/candidate_terms.h"

#include <ATen/TensorOperators.h>

#include "engines/algorithms/policy_loss.h"

namespace troupe {
namespace {

/// Below these, what the candidates leave of the probability is lost in rounding.
constexpr double least_centred_tail = 1e-6;
constexpr double least_distilled_tail = 1e-7;

/// The correction's weight over the ratio itself: 1 wherever it neither truncates nor drops.
at::Tensor share_of_ratio(const at::Tensor& ratios, const LossSettings& settings) {
  if (settings.correction == Correction::none) return ratios.reciprocal();
  if (settings.correction != Correction::mask) return (settings.correction_cap / ratios).clamp_max(1);
  return (ratios >= settings.correction_floor).logical_and(ratios <= settings.correction_cap).to(ratios.scalar_type());
}

at::Tensor log_of_tail(const at::Tensor& logprobs) {
  return logprobs.logsumexp(1).clamp_max(-least_distilled_tail).expm1().neg().log();
}

}  // namespace

at::Tensor expected_score(const UnmaskedTokens& tokens, const LossSettings& settings) {
  const at::Tensor sampler = tokens.column(column::sampler_candidates);
  const at::Tensor vacant = sampler.isneginf();
  const at::Tensor logprobs = tokens.candidates().masked_fill(vacant, 0);
  const at::Tensor proximal =
      tokens.has(column::proximal_candidates) ? tokens.column(column::proximal_candidates) : logprobs.detach();
  const auto tail = [&](const at::Tensor& head) {
    return (1 - head.exp().masked_fill(vacant, 0).sum(1, /*keepdim=*/true)).clamp_min(least_centred_tail);
  };
  const at::Tensor shares = share_of_ratio(bounded_ratio(proximal - sampler), settings) -
                            share_of_ratio(tail(proximal) / tail(sampler), settings);
  return (logprobs.detach().exp() * shares.masked_fill(vacant, 0) * logprobs).sum(1);
}

at::Tensor forward_kl_to_teacher(const UnmaskedTokens& tokens) {
  const at::Tensor teacher = tokens.column(column::teacher_candidates);
  const at::Tensor vacant = teacher.isneginf();
  const at::Tensor logprobs = tokens.candidates();
  const at::Tensor head = (teacher.exp() * (teacher - logprobs).masked_fill(vacant, 0)).sum(1);
  const at::Tensor teacher_tail = log_of_tail(teacher);
  // A finite filler keeps the gradient finite for a token that has no candidate.
  const at::Tensor own_tail = log_of_tail(logprobs.masked_fill(vacant, -1e30));
  return head + teacher_tail.exp() * (teacher_tail - own_tail);
}

}  // namespace troupe
