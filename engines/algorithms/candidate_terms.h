#pragma once

#include "engines/algorithms/unmasked_tokens.h"

/// The terms of a policy's loss that read more of a distribution than the sampled token. Each has an entry for each
/// unmasked token.
namespace troupe {

/// Score centering (arXiv 2609.20807). Its gradient is the mean, under the sampler, of the corrected gradient of the
/// log-probability. That mean is zero only on policy, and otherwise drags the policy towards the sampler. It is exact
/// for the ids in `sampler_candidates`; over the rest, the sampler is taken to be the proximal policy, scaled.
at::Tensor expected_score(const UnmaskedTokens& tokens, const LossSettings& settings);

/// KL(teacher, policy) over the ids in `teacher_candidates`, with all the others as one more outcome.
at::Tensor forward_kl_to_teacher(const UnmaskedTokens& tokens);

}  // namespace troupe
