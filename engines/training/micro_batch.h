#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engines/model/architecture.h"
#include "engines/model/packed_tokens.h"
#include "engines/ops/common/shapes.h"
#include "messages/training.h"

namespace troupe {

/// Prompts and responses as a prefix tree. It points into the batch that it came from.
struct MicroBatch {
  /// One output row for each response token: that of the token before it. A last token is never an input.
  PackedTokens tokens;
  std::vector<Segment> segments;  ///< Their rows count from the start of `shared_prefix`.
  std::vector<const TrainingResponse*> responses;
  /// What the micro-batches of a split tree begin with, computed once for all of them. It comes before `tokens`, and
  /// ends before the first token whose output is needed.
  std::span<const Token> shared_prefix;
  const Routing* shared_routing = nullptr;

  [[nodiscard]] Index rows() const { return std::ssize(shared_prefix) + tokens.rows(); }
};

/// Throws InputError for a batch that the model cannot take.
void check_batch(const TrainingBatch& batch, const Architecture& model);

/// Throws InputError unless all responses have weights and the same columns, with an entry for each token.
void check_loss_inputs(const TrainingBatch& batch);

}  // namespace troupe
