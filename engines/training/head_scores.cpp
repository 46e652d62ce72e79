#include "engines/training/head_scores.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "engines/ops/common/tensors.h"
#include "engines/ops/logits.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe {

/// The ranks exchange four numbers a token.
TokenScores HeadScores::score_vocab_parallel(const at::Tensor& logits) const {
  const at::Tensor dropped = reference::dropped_ids(logits, targets, first_id);
  at::Tensor z = reference::tempered(logits, dropped, temperature);
  z = z.sub(tp.max(z.detach().amax(1, /*keepdim=*/true)));
  const at::Tensor masses = z.exp();
  if (dropped.defined()) z = z.masked_fill(dropped, 0);

  const at::Tensor ids = reference::target_ids(targets, logits.device()).sub(first_id);
  const at::Tensor columns = ids.clamp(0, logits.size(1) - 1);
  const at::Tensor of_target = z.gather(1, columns).masked_fill(columns.ne(ids), 0).squeeze(1);
  const std::vector<at::Tensor> sums = tp.sum(at::stack({masses.sum(1), masses.mul(z).sum(1), of_target})).unbind();
  const at::Tensor log_total = sums[0].log();
  return {.logprobs = sums[2].sub(log_total), .entropy = log_total.sub(sums[1].div(sums[0]))};
}

at::Tensor HeadScores::pick(at::Tensor& logits, const at::Tensor& ids) const {
  if (tp.is_alone()) return pick_logits(logits, ids);
  const at::Tensor own = ids.sub(first_id);
  const at::Tensor columns = own.clamp(0, logits.size(1) - 1);
  return tp.sum(pick_logits(logits, columns).masked_fill(columns.ne(own), 0));
}

/// A candidate's log-probability is the target's plus the difference of their logits, so no kernel knows of candidates.
TokenScores HeadScores::score(at::Tensor logits, const at::Tensor& candidates) const {
  at::Tensor picked;
  if (candidates.defined())
    picked = pick(logits, at::cat({reference::target_ids(targets, logits.device()), candidates}, 1));
  TokenScores scores = tp.is_alone() ? score_tokens(logits, targets, temperature) : score_vocab_parallel(logits);
  if (!candidates.defined()) return scores;
  const at::Tensor leads = picked.narrow(1, 1, candidates.size(1)).sub(picked.narrow(1, 0, 1));
  scores.candidates = leads.div(temperature).add(scores.logprobs.unsqueeze(1));
  return scores;
}

Likeliest HeadScores::likeliest(const at::Tensor& logits, const at::Tensor& logprobs, Index count) const {
  const at::Tensor dropped = reference::dropped_ids(logits, targets, first_id);
  const Index own = std::min(count, logits.size(1));
  TopLogits top = top_logits(dropped.defined() ? logits.masked_fill(dropped, Likeliest::vacant) : logits, own);
  if (!tp.is_alone()) {
    // Each rank fills its own columns, so the sum has those of all. Floats hold the ids exactly.
    const at::Tensor joined = top.values.new_zeros({2, logits.size(0), tp.place().size * count});
    const at::Tensor part = joined.narrow(2, tp.place().rank * count, count);
    part[0].fill_(Likeliest::vacant).narrow(1, 0, own).copy_(top.values);
    part[1].narrow(1, 0, own).copy_(top.ids.add(first_id));
    const at::Tensor all = tp.sum(joined);
    top = top_logits(all[0], count);
    top.ids = all[1].gather(1, top.ids);
  }
  at::Tensor alias = logits;
  const at::Tensor of_target = pick(alias, reference::target_ids(targets, logits.device()));
  const at::Tensor values = top.values.sub(of_target).div(temperature).add(logprobs.unsqueeze(1)).cpu().contiguous();
  const at::Tensor ids = top.ids.to(at::kCPU, at::kInt).contiguous();
  return {.width = static_cast<std::int32_t>(count),
          .ids = {ids.const_data_ptr<Token>(), ids.const_data_ptr<Token>() + ids.numel()},
          .logprobs = {floats(values), floats(values) + values.numel()}};
}

}  // namespace troupe
