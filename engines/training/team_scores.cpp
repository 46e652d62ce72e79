#include "engines/training/team_scores.h"

#include <ATen/ops/stack.h>

#include <vector>

namespace troupe {

TokenScores score_tokens_in_team(const at::Tensor& logits, std::span<const Target> targets, double temperature,
                                 const TensorRanks& team, std::int64_t first_id) {
  const at::Tensor dropped = dropped_ids(logits, targets, first_id);
  at::Tensor z = tempered(logits, dropped, temperature);
  z = z.sub(team.max(z.detach().amax(1, /*keepdim=*/true)));
  const at::Tensor masses = z.exp();
  if (dropped.defined()) z = z.masked_fill(dropped, 0);

  const at::Tensor ids = target_ids(targets, logits.device()).sub(first_id);
  const at::Tensor columns = ids.clamp(0, logits.size(1) - 1);
  const at::Tensor of_target = z.gather(1, columns).masked_fill(columns.ne(ids), 0).squeeze(1);
  const std::vector<at::Tensor> sums = team.sum(at::stack({masses.sum(1), masses.mul(z).sum(1), of_target})).unbind();
  const at::Tensor log_total = sums[0].log();
  return {.logprobs = sums[2].sub(log_total), .entropy = log_total.sub(sums[1].div(sums[0]))};
}

}  // namespace troupe
