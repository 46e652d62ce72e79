#pragma once

#include <functional>
#include <vector>

#include "engines/algorithms/loss.h"
#include "engines/model/transformer.h"
#include "engines/training/head_scores.h"
#include "engines/training/micro_batch.h"

namespace troupe {

/// What the losses of a batch's micro-batches have given so far.
struct LossRecord {
  Totals totals;
  DeviceTotals unread;
  /// The loss's gradient by the scores, a chunk at a time. Any may be undefined, which is zero.
  std::vector<TokenScores> gradients;
  std::vector<Index> chunk_rows;
};

/// Takes one micro-batch from its hidden states to its loss and back, a chunk of tokens at a time, so that the logits
/// of only one chunk ever exist.
class HeadPass {
 public:
  HeadPass(const Transformer& transformer, const WeightProvider& weights, const MicroBatch& micro,
           const TrainingBatch& batch, const at::Tensor& hidden);

  /// Appends each response's outputs to `result`, with `likeliest` ids at each token unless that is 0.
  void forward(Index likeliest, ForwardResult& result) const;

  /// Adds to the head's gradient and to `record`, and returns the gradient of the hidden states.
  at::Tensor backward(const Loss& loss, LossRecord& record) const;

 private:
  struct Chunk {
    Index first;
    Index rows;

    [[nodiscard]] at::Tensor of(const at::Tensor& all) const {
      return all.defined() ? all.narrow(0, first, rows) : all;
    }
  };

  /// Without gradients. A critic's values are in `logprobs`, and it has no entropy. It fills in any `likeliest`, at the
  /// width that that has.
  [[nodiscard]] TokenScores outputs(Likeliest* likeliest = nullptr) const;
  [[nodiscard]] HeadScores scores_of(Chunk chunk) const;
  [[nodiscard]] TokenScores score(const at::Tensor& out, Chunk chunk) const;
  [[nodiscard]] LossInput loss_input(Chunk chunk, const LossInput& whole, const TokenScores& scores) const;

  /// Chunks that end only where groups do. There are none if some group has too many logits for one.
  [[nodiscard]] std::vector<Chunk> whole_group_chunks() const;

  /// `gradient` gives the loss's gradient by one chunk's scores.
  at::Tensor backward_by_chunk(const std::vector<Chunk>& chunks,
                               const std::function<TokenScores(Chunk, const TokenScores&)>& gradient) const;

  const Transformer& transformer_;
  const WeightProvider& weights_;
  const MicroBatch& micro_;
  const TrainingBatch& batch_;
  at::Tensor hidden_;
  std::vector<Target> targets_;
  at::Tensor candidates_;               ///< Their ids, as [rows, width]; undefined if there are none.
  std::vector<std::int64_t> unmasked_;  ///< The rows whose weight is not 0.
  std::vector<Chunk> chunks_;
  Index most_rows_ = 0;  ///< That a chunk has room for.
};

}  // namespace troupe
