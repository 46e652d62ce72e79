#include <ATen/ops/zeros.h>

#include <limits>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/reference/reference_ops.h"

namespace troupe::reference {

TokenScores score_tokens(const at::Tensor& logits, std::span<const Target> targets, double temperature) {
  const at::Tensor dropped = dropped_ids(logits, targets);
  const at::Tensor all = tempered(logits, dropped, temperature).log_softmax(1);
  return {.logprobs = all.gather(1, target_ids(targets, logits.device())).squeeze(1),
          .entropy = all.exp().mul(dropped.defined() ? all.masked_fill(dropped, 0) : all).sum(1).neg()};
}

at::Tensor target_ids(std::span<const Target> targets, at::Device device) {
  std::vector<std::int64_t> tokens;
  for (const Target& target : targets) tokens.push_back(target.token);
  return to_tensor(tokens, device).unsqueeze(1);
}

at::Tensor dropped_ids(const at::Tensor& logits, std::span<const Target> targets, std::int64_t first_id) {
  const Index columns = logits.size(1);
  std::vector<std::int64_t> truncated_rows;
  std::vector<std::int64_t> kept;
  for (Index row = 0; row < std::ssize(targets); ++row) {
    if (!targets[row].kept.empty()) truncated_rows.push_back(row);
    for (const Token id : targets[row].kept) {
      if (id >= first_id && id < first_id + columns) kept.push_back(row * columns + id - first_id);
    }
  }
  if (truncated_rows.empty()) return {};
  at::Tensor dropped = at::zeros(logits.sizes(), at::device(logits.device()).dtype(at::kBool));
  dropped.index_fill_(0, to_tensor(truncated_rows, logits.device()), true);
  dropped.view(-1).index_fill_(0, to_tensor(kept, logits.device()), false);
  return dropped;
}

at::Tensor tempered(const at::Tensor& logits, const at::Tensor& dropped, double temperature) {
  const at::Tensor scaled = logits.to(at::kFloat).div(temperature);
  return dropped.defined() ? scaled.masked_fill(dropped, -std::numeric_limits<float>::infinity()) : scaled;
}

}  // namespace troupe::reference
