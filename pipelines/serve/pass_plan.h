#pragma once

#include <cstdint>
#include <vector>

#include "engines/algorithms/loss_outputs.h"
#include "pipelines/serve/datums.h"
#include "pipelines/serve/results.h"

namespace troupe {

/// A pass as a trainer's batches. Datums that agree up to their first weighted token share that prompt, whose own
/// outputs need no backward pass.
struct PassPlan {
  struct Piece {
    std::size_t first = 0;
    std::size_t size = 0;
  };

  /// Where a datum's rows are.
  struct Place {
    Piece unweighted;
    Piece weighted;
    std::int32_t width = 0;  ///< As the datum's.
  };

  TrainingBatch unweighted;
  TrainingBatch weighted;
  std::vector<Place> places;
  std::int32_t width = 0;  ///< The most targets of a token, if any datum has them in two dimensions.
  LossSettings loss;
  bool has_loss = true;     ///< A forward pass may leave out the loss's inputs.
  std::int64_t tokens = 0;  ///< How many tokens have a nonzero weight.

  /// Computes the tokens' losses, and so blocks.
  [[nodiscard]] std::vector<DatumOutputs> by_datum(const BatchOutputs& of_unweighted,
                                                   const BatchOutputs& of_weighted) const;
};

/// Throws InputError, which names the datum and the tensor. A critic's loss is a mean over each datum.
PassPlan plan_pass(const Pass& pass, ModelLimits limits, bool critic);

}  // namespace troupe
