#include <ATen/ops/empty.h>

#include <algorithm>

#include "engines/ops/common/autograd.h"
#include "engines/ops/common/tensors.h"
#include "engines/ops/cuda/cuda_ops.h"

namespace troupe::cuda {
namespace {

/// Keeps alive what ScoreArgs points to.
struct ScoreOperands {
  ScoreOperands(const at::Tensor& all, std::span<const Target> targets, double temperature)
      : logits(all.variable_data()), scale(static_cast<float>(1 / temperature)) {
    const std::size_t rows = targets.size();
    std::vector<std::int32_t> words(2 * rows + 1);
    for (std::size_t row = 0; row < rows; ++row) {
      words[row] = targets[row].token;
      words.insert(words.end(), targets[row].kept.begin(), targets[row].kept.end());
      words[rows + row + 1] = static_cast<std::int32_t>(words.size() - 2 * rows - 1);
    }
    ids = to_tensor(words, logits.device());
    scratch = at::empty({3 * logits.size(0) + words[2 * rows]}, logits.options().dtype(at::kFloat));
  }

  [[nodiscard]] ScoreArgs args(const at::Tensor& logprobs, const at::Tensor& entropy) const {
    const Index rows = logits.size(0);
    const auto* const words = address_of<const std::int32_t>(ids);
    return {.rows = rows,
            .vocabulary = logits.size(1),
            .scale = scale,
            .logits = logits.data_ptr(),
            .targets = words,
            .kept_starts = words + rows,
            .kept_ids = words + 2 * rows + 1,
            .kept_logits = address_of<float>(scratch) + 3 * rows,
            .summaries = address_of<float>(scratch),
            .logprobs = address_of<float>(logprobs),
            .entropy = address_of<float>(entropy)};
  }

  at::Tensor logits;
  float scale;
  at::Tensor ids;
  at::Tensor scratch;
};

}  // namespace

TokenScores score_tokens(const Backend& backend, const at::Tensor& logits, std::span<const Target> targets,
                         double temperature) {
  const ScoreOperands operands(logits.contiguous(), targets, temperature);
  const auto column = [&] { return at::empty({logits.size(0)}, operands.scratch.options()); };
  Tensors scores{column(), column()};
  backend.launchers().score(operands.args(scores[0], scores[1]), backend.queue(logits));
  if (needs_backward({logits})) {
    scores = with_backward({logits}, scores, [&backend, operands](const Tensors& d) {
      backend.launchers().score_backward(operands.args(d[0], d[1]), backend.queue(operands.logits));
      return Tensors{operands.logits};
    });
  }
  return {.logprobs = scores[0], .entropy = scores[1]};
}

std::vector<DrawnToken> draw_tokens(const Backend& backend, const at::Tensor& logits,
                                    std::span<const TokenDraw> draws) {
  if (draws.empty()) return {};
  const auto truncates = [](const TokenDraw& draw) { return is_truncated(*draw.settings); };
  const Index kept_words = std::ranges::any_of(draws, truncates) ? ceil_div(logits.size(1), kept_word_bits) : 0;
  std::vector<double> fields;
  for (const TokenDraw& draw : draws) {
    const SamplingSettings& settings = *draw.settings;
    fields.insert(fields.end(), {static_cast<double>(draw.row), settings.temperature,
                                 static_cast<double>(settings.top_k), settings.top_p, draw.uniform});
  }
  const at::Tensor rows = logits.contiguous();
  const at::Tensor settings = to_tensor(fields, logits.device());
  const at::Tensor results = at::empty({std::ssize(draws), 2 + kept_words}, logits.options().dtype(at::kInt));
  backend.launchers().draw({.draws = std::ssize(draws),
                            .vocabulary = static_cast<int>(logits.size(1)),
                            .logits = rows.data_ptr(),
                            .settings = address_of<const DrawSettings>(settings),
                            .results = address_of<std::int32_t>(results),
                            .kept_words = static_cast<int>(kept_words)},
                           backend.queue(logits));

  const at::Tensor host = results.cpu();
  std::vector<DrawnToken> drawn;
  drawn.reserve(draws.size());
  for (const TokenDraw& draw : draws) {
    const std::span words(host.const_data_ptr<std::int32_t>() + std::ssize(drawn) * host.size(1), host.size(1));
    const bool has_kept = truncates(draw) && std::isfinite(read_drawn(words.first(2)).logprob);
    drawn.push_back(read_drawn(has_kept ? words : words.first(2)));
  }
  return drawn;
}

}  // namespace troupe::cuda
