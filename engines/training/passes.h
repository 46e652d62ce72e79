#pragma once

#include <functional>
#include <vector>

#include "engines/model/transformer.h"
#include "engines/training/micro_batch.h"
#include "engines/training/trained_model.h"

namespace troupe {

/// Takes one batch's micro-batches through the layers, and back if gradients are being recorded.
struct Passes {
  const Transformer& transformer;
  const TrainedModel& model;
  /// Gets each micro-batch with its hidden states, and returns their gradient or nothing.
  std::function<at::Tensor(const MicroBatch&, const at::Tensor& hidden)> use;
  /// If set, the last backward pass calls it with each layer whose gradient is complete from its feed-forward on.
  std::function<void(Index layer)> on_layer_done;

  void run(const std::vector<MicroBatch>& micros) const;

  /// For sharded weights, which all peers must gather together: they all make as many passes as the busiest. An error
  /// of `use` is passed on only after the last, so that nobody is left waiting.
  void run_in_rounds(const std::vector<MicroBatch>& micros, RankGroup& dp_group) const;

 private:
  [[nodiscard]] at::Tensor hidden_states(const PackedTokens& tokens, const Attend& attend, bool last) const;
};

}  // namespace troupe
