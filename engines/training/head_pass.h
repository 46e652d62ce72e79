#pragma once

#include <functional>
#include <vector>

#include "engines/algorithms/loss.h"
#include "engines/model/transformer.h"
#include "engines/ops/logits.h"
#include "engines/training/micro_batch.h"

namespace troupe {

/// Takes one micro-batch from its hidden states to its loss and back, a chunk of tokens at a time, so that the logits
/// of only one chunk ever exist.
class HeadPass {
 public:
  HeadPass(const Transformer& transformer, const WeightProvider& weights, const MicroBatch& micro, double temperature,
           const at::Tensor& hidden);

  /// Without gradients. A critic's values are in `logprobs`, and it has no entropy.
  [[nodiscard]] TokenScores outputs() const;

  /// Adds to the head's gradient and to `totals`, and returns the gradient of the hidden states.
  at::Tensor backward(const Loss& loss, Totals& totals) const;

 private:
  struct Chunk {
    Index first;
    Index rows;

    [[nodiscard]] at::Tensor of(const at::Tensor& all) const {
      return all.defined() ? all.narrow(0, first, rows) : all;
    }
  };

  [[nodiscard]] TokenScores score(const at::Tensor& hidden, Chunk chunk) const;
  [[nodiscard]] static LossInput loss_input(Chunk chunk, const LossInput& whole, const TokenScores& scores);

  /// `push` sends a gradient back from one chunk's scores.
  at::Tensor backward_by_chunk(const std::function<void(Chunk, const TokenScores&)>& push) const;

  const Transformer& transformer_;
  const WeightProvider& weights_;
  const MicroBatch& micro_;
  double temperature_;
  at::Tensor hidden_;
  std::vector<Target> targets_;
  std::vector<Chunk> chunks_;
};

}  // namespace troupe
