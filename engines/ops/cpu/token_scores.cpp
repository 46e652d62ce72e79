#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

#include "engines/ops/common/autograd.h"
#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/recycler.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {
namespace {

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

TokenScores score_tokens(const CpuKernels& kernels, const at::Tensor& logits, std::span<const Target> targets,
                         double temperature) {
  const Index rows = logits.size(0);
  const auto scale = static_cast<float>(1.0 / temperature);
  TokenScores scores{.logprobs = at::empty({rows}, logits.options()), .entropy = at::empty({rows}, logits.options())};
  std::vector<RowSummary> summaries(rows);
  for_each_row(logits, [&](Index row) {
    const std::span<float> kept = support(row_of(logits, row), targets[row]);
    const float max = kernels.maximum(kept.data(), std::ssize(kept));
    const ExpSums sums = kernels.exp_sums(kept.data(), std::ssize(kept), max, scale, nullptr);
    summaries[row] = {.max = max, .sum_of_exp = sums.of_exp, .mean_of_z = sums.of_z_exp / sums.of_exp};
    floats(scores.logprobs)[row] = (row_of(logits, row)[targets[row].token] - max) * scale - std::log(sums.of_exp);
    floats(scores.entropy)[row] = std::log(sums.of_exp) - summaries[row].mean_of_z;
  });
  if (!needs_backward({logits})) return scores;

  const Tensors linked = with_backward({logits}, {scores.logprobs, scores.entropy}, [=, &kernels](const Tensors& d) {
    const auto gradient = [&](int output, Index row) { return d[output].defined() ? floats(d[output])[row] : 0.0F; };
    for_each_row(logits, [&](Index row) {
      row_backward(kernels, row_of(logits, row), targets[row], summaries[row], scale, gradient(0, row),
                   gradient(1, row));
    });
    return Tensors{logits.variable_data()};
  });
  return {.logprobs = linked[0], .entropy = linked[1]};
}

}  // namespace troupe::cpu
