#include "engines/ops/token_scores.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <limits>

#include "engines/ops/backward.h"
#include "engines/ops/buffer.h"
#include "engines/ops/twins.h"

namespace troupe {
namespace {

TokenScores plain_score_tokens(const at::Tensor& logits, std::span<const Target> targets, double temperature) {
  const at::Tensor dropped = dropped_ids(logits, targets);
  const at::Tensor all = tempered(logits, dropped, temperature).log_softmax(1);
  return {.logprobs = all.gather(1, target_ids(targets, logits.device())).squeeze(1),
          .entropy = all.exp().mul(dropped.defined() ? all.masked_fill(dropped, 0) : all).sum(1).neg()};
}

/// The logits that a row's distribution is over: the row itself, or a copy of its kept entries.
std::span<float> support(std::span<float> row, const Target& target) {
  if (target.kept.empty()) return row;
  thread_local Buffer buffer;
  const std::span<float> kept(buffer.reserve(std::ssize(target.kept)), target.kept.size());
  std::ranges::transform(target.kept, kept.begin(), [row](Token id) { return row[id]; });
  return kept;
}

/// With z = (logit - max) / temperature.
struct RowSummary {
  float max;
  float sum_of_exp;
  float mean_of_z;
};

/// With p = exp(z) / sum, the derivatives by z are onehot - p for the log-probability and -p (z - mean) for the
/// entropy.
void row_backward(const CpuKernels& kernels, std::span<float> row, const Target& target, const RowSummary& summary,
                  float scale, float d_logprob, float d_entropy) {
  const std::span<float> logits = support(row, target);
  const float factor = scale / summary.sum_of_exp;
  kernels.exp_times_line(logits.data(), std::ssize(logits), summary.max, scale,
                         factor * (d_entropy * summary.mean_of_z - d_logprob), -factor * d_entropy);
  if (!target.kept.empty()) std::ranges::fill(row, 0.0F);
  for (std::size_t index = 0; index < target.kept.size(); ++index) row[target.kept[index]] = logits[index];
  row[target.token] += scale * d_logprob;
}

}  // namespace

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

TokenScores score_tokens(const at::Tensor& logits, std::span<const Target> targets, double temperature) {
  const CpuKernels* const kernels = cpu_kernels_for(logits);
  if (kernels == nullptr) return plain_score_tokens(logits, targets, temperature);

  const Index rows = logits.size(0);
  const auto scale = static_cast<float>(1.0 / temperature);
  TokenScores scores{.logprobs = at::empty({rows}, logits.options()), .entropy = at::empty({rows}, logits.options())};
  std::vector<RowSummary> summaries(rows);
  for_each_row(logits, [&](Index row) {
    const std::span<float> kept = support(row_of(logits, row), targets[row]);
    const float max = kernels->maximum(kept.data(), std::ssize(kept));
    const ExpSums sums = kernels->exp_sums(kept.data(), std::ssize(kept), max, scale, nullptr);
    summaries[row] = {.max = max, .sum_of_exp = sums.of_exp, .mean_of_z = sums.of_z_exp / sums.of_exp};
    floats(scores.logprobs)[row] = (row_of(logits, row)[targets[row].token] - max) * scale - std::log(sums.of_exp);
    floats(scores.entropy)[row] = std::log(sums.of_exp) - summaries[row].mean_of_z;
  });
  if (!needs_backward({logits})) return scores;

  const Tensors linked = with_backward({logits}, {scores.logprobs, scores.entropy}, [=](const Tensors& d) {
    const auto gradient = [&](int output, Index row) { return d[output].defined() ? floats(d[output])[row] : 0.0F; };
    for_each_row(logits, [&](Index row) {
      row_backward(*kernels, row_of(logits, row), targets[row], summaries[row], scale, gradient(0, row),
                   gradient(1, row));
    });
    return Tensors{logits.variable_data()};
  });
  return {.logprobs = linked[0], .entropy = linked[1]};
}

}  // namespace troupe
