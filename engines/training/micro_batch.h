#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engines/model/architecture.h"
#include "engines/model/packed_tokens.h"
#include "engines/ops/common/shapes.h"
#include "messages/training.h"

namespace troupe {

/// Responses packed behind their prompts, each prompt once. It points into the batch that it came from.
struct MicroBatch {
  /// One output row for each response token: that of the token before it. A last token is never an input.
  PackedTokens tokens;
  std::vector<Segment> segments;  ///< Their rows count from the start of `shared_prefix`.
  std::vector<const TrainingResponse*> responses;
  /// The prompt of a group that is split over micro-batches, computed once for all of them. It comes before `tokens`,
  /// and leaves out the prompt's last token, whose output each micro-batch needs.
  std::span<const Token> shared_prefix;
  const Routing* shared_routing = nullptr;

  [[nodiscard]] Index rows() const { return std::ssize(shared_prefix) + tokens.rows(); }
};

/// Throws InputError for a batch that the model cannot take.
void check_batch(const TrainingBatch& batch, const Architecture& model);

/// Throws InputError unless all responses have weights and the same columns, with an entry for each token.
void check_loss_inputs(const TrainingBatch& batch);

/// Packs the `wanted` responses in order, into at most `token_budget` rows each; a longer one goes alone. A group is
/// split only if it cannot fit whole; without `shares_prefixes`, each part then has the prompt again.
std::vector<MicroBatch> pack_micro_batches(const TrainingBatch& batch, Index token_budget,
                                           const std::function<bool(const TrainingResponse&)>& wanted,
                                           bool shares_prefixes = true);

}  // namespace troupe
