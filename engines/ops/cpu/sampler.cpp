#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "engines/ops/cpu/cpu_ops.h"
#include "engines/ops/cpu/rows.h"

namespace troupe::cpu {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Returns the entry at which the running sum of `masses` passes `target`, and subtracts the earlier entries from
/// `target`. Rounding can carry a target past the end; an entry with no mass is never returned, even then.
template <class Number>
Index locate(std::span<const Number> masses, double& target) {
  Index last = 0;
  for (Index index = 0; index < std::ssize(masses); ++index) {
    if (masses[index] <= 0) continue;
    if (target < masses[index]) return index;
    target -= masses[index];
    last = index;
  }
  target = std::numeric_limits<double>::infinity();
  return last;
}

/// Top-k, then top-p over what that leaves.
DrawnToken draw_truncated(std::span<const float> logits, const TokenDraw& draw) {
  if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); })) return {.logprob = not_a_number};
  const SamplingSettings& settings = *draw.settings;
  thread_local std::vector<Token> ids;
  thread_local std::vector<double> masses;
  ids.resize(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const Index count = settings.top_k > 0 ? std::min<Index>(settings.top_k, std::ssize(ids)) : std::ssize(ids);
  std::partial_sort(ids.begin(), ids.begin() + count, ids.end(),
                    [logits](Token a, Token b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });

  const auto exponent = [&](Token id) { return (double{logits[id]} - logits[ids[0]]) / settings.temperature; };
  masses.clear();
  for (Index rank = 0; rank < count; ++rank) masses.push_back(std::exp(exponent(ids[rank])));
  const double wanted = settings.top_p * std::accumulate(masses.begin(), masses.end(), 0.0);
  double kept_mass = masses[0];
  Index kept = 1;
  while (kept < count && (settings.top_p >= 1 || kept_mass < wanted)) kept_mass += masses[kept++];

  double target = draw.uniform * kept_mass;
  const Token token = ids[locate(std::span<const double>(masses).first(kept), target)];
  return {.token = token,
          .logprob = static_cast<float>(exponent(token) - std::log(kept_mass)),
          .kept = {ids.begin(), ids.begin() + kept}};
}

/// Sums the row in blocks, then looks for the token in one block only.
DrawnToken fast_draw(const CpuKernels& kernels, std::span<const float> logits, const TokenDraw& draw) {
  constexpr Index block_width = 512;
  const bool greedy = is_greedy(*draw.settings);
  const auto scale = static_cast<float>(greedy ? 1.0 : 1.0 / draw.settings->temperature);
  const Index size = std::ssize(logits);
  const Index blocks = ceil_div(size, block_width);
  const float max = kernels.maximum(logits.data(), size);
  thread_local Buffer buffer;
  float* const masses = buffer.reserve(blocks + block_width);
  const auto block_size = [&](Index block) { return std::min(block_width, size - block * block_width); };
  const auto sum_block = [&](Index block, float* out) {
    return kernels.exp_sums(&logits[block * block_width], block_size(block), max, scale, out).of_exp;
  };
  double total = 0;
  for (Index block = 0; block < blocks; ++block) total += masses[block] = sum_block(block, nullptr);
  if (!std::isfinite(total)) return {.logprob = not_a_number};

  Index token = 0;
  if (greedy) {
    token = std::ranges::find(logits, max) - logits.begin();
  } else {
    double target = draw.uniform * total;
    const Index block = locate(std::span<const float>(masses, blocks), target);
    sum_block(block, masses + blocks);
    token = block * block_width + locate(std::span<const float>(masses + blocks, block_size(block)), target);
  }
  return {.token = static_cast<Token>(token),
          .logprob = (logits[token] - max) * scale - static_cast<float>(std::log(total))};
}

}  // namespace

std::vector<DrawnToken> draw_tokens(const CpuKernels& kernels, const at::Tensor& logits,
                                    std::span<const TokenDraw> draws) {
  std::vector<DrawnToken> drawn(draws.size());
  parallel_ranges(std::ssize(draws), rows_per_task(logits.size(1)), [&](Index begin, Index end) {
    for (Index index = begin; index < end; ++index) {
      const TokenDraw& draw = draws[index];
      const std::span<const float> row = row_of(logits, draw.row);
      drawn[index] = is_truncated(*draw.settings) ? draw_truncated(row, draw) : fast_draw(kernels, row, draw);
    }
  });
  return drawn;
}

}  // namespace troupe::cpu
