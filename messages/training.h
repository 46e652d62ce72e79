#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "messages/fields.h"
#include "messages/options.h"
#include "messages/tokens.h"

namespace troupe {

/// Names of the per-token inputs that the built-in losses read.
namespace column {
inline constexpr const char* advantages = "advantages";
inline constexpr const char* sampler_logprobs = "sampler_logprobs";
/// Log-probabilities under the policy at the start of the step. Left out when that is the policy being trained.
inline constexpr const char* proximal_logprobs = "proximal_logprobs";
inline constexpr const char* reference_logprobs = "reference_logprobs";
inline constexpr const char* teacher_logprobs = "teacher_logprobs";
/// For the loss `m2po`: 1 for a token that it drops.
inline constexpr const char* dropped = "dropped";
inline constexpr const char* old_values = "old_values";
inline constexpr const char* returns = "returns";
/// For the loss `preference`, which sums each over a response: the lead that a pair's first response should have.
inline constexpr const char* margins = "margins";
/// The ids to score, where they are not the response's own tokens, which stay the model's input. A forward pass reads
/// it too. Floats hold ids up to 2^24 exactly.
inline constexpr const char* targets = "targets";
// Columns of the candidates. Each has log-probabilities, and Likeliest::vacant for an id that it does not cover.
inline constexpr const char* sampler_candidates = "sampler_candidates";  ///< With it, a policy's loss centres scores.
inline constexpr const char* proximal_candidates = "proximal_candidates";
inline constexpr const char* teacher_candidates = "teacher_candidates";
}  // namespace column

/// Further ids to score at each token of a response. All responses of a batch have the same width.
struct Candidates {
  std::int32_t width = 0;  ///< Entries for each token, in `ids` and in each column.
  std::vector<Token> ids;
  std::map<std::string, std::vector<float>> columns;

  TROUPE_FIELDS(width, ids, columns)
};

/// Every vector has one entry per token.
struct TrainingResponse {
  std::vector<Token> tokens;
  KeptTokens kept;
  /// Each token's weight in the loss, before the step's denominator; 0 masks it. Forward passes need none.
  std::vector<float> weights;
  std::map<std::string, std::vector<float>> columns;
  Routing routing;  ///< The experts to replay. The last token, which is never an input, has none.
  Candidates candidates;

  TROUPE_FIELDS(tokens, kept, weights, columns, routing, candidates)
};

struct TrainingGroup {
  std::vector<Token> prompt;
  std::vector<TrainingResponse> responses;
  Routing routing;  ///< The experts to replay for the prompt.

  TROUPE_FIELDS(prompt, responses, routing)
};

struct TrainingBatch {
  std::vector<TrainingGroup> groups;
  double temperature = 1.0;  ///< Divides the logits, as it did in the sampler.
  /// No group is split over micro-batches or workers, since the loss compares its responses.
  bool whole_groups = false;
  std::int32_t likeliest = 0;  ///< Asks a forward pass for this many of the likeliest ids at each token.

  TROUPE_FIELDS(groups, temperature, whole_groups, likeliest)
};

/// A policy's log-probability of each response token, or a critic's value of the state before it.
struct ForwardResult {
  std::vector<std::vector<float>> outputs;     ///< One per response, in the batch's order.
  std::vector<std::vector<float>> candidates;  ///< Likewise their candidates' log-probabilities, if they have any.
  std::vector<Likeliest> likeliest;            ///< Likewise, if the batch asked for them.

  TROUPE_FIELDS(outputs, candidates, likeliest)
};

enum class Correction : std::uint8_t { none, token, sequence, mask };
constexpr Correction last_value(Correction /*type*/) {
  return Correction::mask;
}

enum class KlEstimator : std::uint8_t { k1, k2, k3 };
constexpr KlEstimator last_value(KlEstimator /*type*/) {
  return KlEstimator::k3;
}

struct LossSettings {
  std::string name = "ppo";  ///< In the loss registry; the critic's is "value".
  double clip_low = 0.2;
  double clip_high = 0.2;
  double dual_clip = 0.0;  ///< 0 turns it off.
  Correction correction = Correction::token;
  double correction_cap = 2.0;
  double value_clip = 0.5;        ///< 0 turns it off.
  double correction_floor = 0.0;  ///< For `mask`: a token whose ratio is below it, or above the cap, is dropped.
  double entropy_coef = 0.0;
  double kl_coef = 0.0;  ///< The coefficient of the loss's KL to the reference.
  KlEstimator kl_estimator = KlEstimator::k3;
  Options options;
  std::vector<std::string> command;  ///< For the loss `command`: a program and its arguments.
  /// Its scripts as they were at the launch, by absolute path. They travel with it, so a trainer's host needs no files.
  std::map<std::string, std::string> scripts;
  double teacher_coef = 0.0;  ///< The coefficient of the KL to the teacher.

  bool operator==(const LossSettings&) const = default;
  TROUPE_FIELDS(name, clip_low, clip_high, dual_clip, correction, correction_cap, value_clip, correction_floor,
                entropy_coef, kl_coef, kl_estimator, options, command, scripts, teacher_coef)
};

/// Sums that add up across micro-batches and ranks. Their names are in `total`.
using Totals = std::map<std::string, double>;

/// Unless it is said to be weighted, as `loss` is, each is a plain sum over the unmasked tokens that were computed.
namespace total {
inline constexpr const char* loss = "loss";
inline constexpr const char* tokens = "tokens";
inline constexpr const char* entropy = "entropy";
inline constexpr const char* clipped = "clipped";
inline constexpr const char* logprob_gap = "logprob_gap";
inline constexpr const char* kl = "kl";
inline constexpr const char* teacher_kl = "teacher_kl";
/// Tokens whose importance weight was truncated or dropped.
inline constexpr const char* capped = "capped";
/// The proximal policy's probability ratio to the sampler's, before truncation.
inline constexpr const char* ratio = "ratio";
inline constexpr const char* ratio_squared = "ratio_squared";
/// Sums over pairs: those whose chosen response has the higher score, and each side's score.
inline constexpr const char* ranked_right = "ranked_right";
inline constexpr const char* chosen = "chosen";
inline constexpr const char* rejected = "rejected";
/// The start of the name of each total that a loss in Python reports.
inline constexpr const char* own_prefix = "loss/";
// For a mixture of experts, and each a mean over its layers.
/// The balancing loss before its coefficient, and what it would be if the load were even. Both are weighted.
inline constexpr const char* balance = "balance";
inline constexpr const char* balance_weight = "balance_weight";
/// For each token, the load of its micro-batch's busiest expert over the mean load.
inline constexpr const char* max_load = "max_load";
/// Tokens whose experts were replayed, and those of them for which the router would now choose others.
inline constexpr const char* replayed = "replayed";
inline constexpr const char* rerouted = "rerouted";
}  // namespace total

struct OptimizerSettings {
  double lr = 1.0e-6;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1.0e-8;
  double weight_decay = 0.0;
  double grad_clip = 1.0;  ///< 0 turns it off.

  TROUPE_FIELDS(lr, beta1, beta2, eps, weight_decay, grad_clip)
};

struct StepRequest {
  OptimizerSettings optimizer;
  double denominator = 1.0;  ///< Divides the gradient summed since the last step.
  ModelId model = 0;

  TROUPE_FIELDS(optimizer, denominator, model)
};

struct StepResult {
  double grad_norm = 0.0;  ///< After the denominator, before clipping.
  bool applied = false;    ///< False when the loss or the gradient was not finite, and so nothing changed.

  TROUPE_FIELDS(grad_norm, applied)
};

}  // namespace troupe
