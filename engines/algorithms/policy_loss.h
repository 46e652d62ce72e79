#pragma once

#include <utility>

#include "engines/algorithms/unmasked_tokens.h"

namespace troupe {

/// The base class of the policy's losses. A token's loss is
///   correction * surrogate - entropy_coef * entropy + kl_coef * KL to the reference,
/// where the correction comes from the proximal policy's ratio to the sampler's. The loss reads `advantages`,
/// `sampler_logprobs`, `proximal_logprobs` if that is there, and `reference_logprobs` for a KL. With
/// `sampler_candidates` it centres the score. With a `teacher_coef` it adds the forward KL over `teacher_candidates`,
/// or else takes the reverse KL to `teacher_logprobs` off the advantages.
class PolicyLoss : public Loss {
 public:
  explicit PolicyLoss(LossSettings settings) : settings_(std::move(settings)) {}

  [[nodiscard]] LossOutput evaluate(const LossInput& input) const final;
  [[nodiscard]] bool separates_by_token() const override { return settings_.correction != Correction::sequence; }
  [[nodiscard]] bool ignores(const TrainingResponse& response) const override;

 protected:
  /// An entry for each unmasked token.
  struct Terms {
    at::Tensor logprobs;
    /// log(policy / proximal policy). With one update a step it is zero in value, and has only a gradient. The
    /// sampler's log-probabilities are `tokens.column(column::sampler_logprobs)`.
    at::Tensor log_ratios;
    at::Tensor advantages;
  };

  struct Surrogate {
    at::Tensor losses;
    at::Tensor clipped;  ///< True where clipping acted; undefined if it never does.
  };

  [[nodiscard]] const LossSettings& settings() const { return settings_; }

 private:
  /// The surrogate must be zero for a response without an advantage, or else `ignores` must be overridden.
  /// It may be given parts of responses, unless `separates_by_token` is overridden to be false.
  [[nodiscard]] virtual Surrogate surrogate(const Terms& terms, const UnmaskedTokens& tokens) const = 0;

  LossSettings settings_;
};

/// exp(log_ratios), clamped first so that it stays finite.
at::Tensor bounded_ratio(const at::Tensor& log_ratios);

}  // namespace troupe
