#pragma once

#include <functional>
#include <vector>

#include "engines/model/transformer.h"
#include "engines/training/micro_batch.h"
#include "engines/training/router_totals.h"
#include "engines/training/trained_model.h"

namespace troupe {

/// Takes one batch's micro-batches through the layers, and back if gradients are being recorded.
struct Passes {
  const Transformer& transformer;
  const TrainedModel& model;
  /// Runs the output head and any loss on a micro-batch's hidden states, and returns their gradient. A forward-only
  /// pass returns an undefined tensor.
  std::function<at::Tensor(const MicroBatch&, const at::Tensor& hidden)> head_pass;
  /// If set, the last backward pass calls it for each layer, once the gradients of that layer's feed-forward and of all
  /// later modules are complete.
  std::function<void(Index layer)> on_layer_done;
  RouterTotals router;  ///< By default it does nothing.

  void run(const std::vector<MicroBatch>& micros) const;

  /// For FSDP, where all ranks of `dp_group` must all-gather together, and so all run as many passes as the busiest. An
  /// error from `head_pass` is rethrown only after the last pass, so that no rank is left waiting.
  void run_in_rounds(const std::vector<MicroBatch>& micros, RankGroup& dp_group) const;

 private:
  [[nodiscard]] at::Tensor hidden_states(const DeviceBatch& batch, const Mixers& mixers, bool last) const;
  [[nodiscard]] DeviceBatch prepare(const MicroBatch& micro) const;
};

}  // namespace troupe
