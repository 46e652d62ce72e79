#pragma once

#include <functional>
#include <vector>

#include "engines/training/micro_batch.h"

namespace troupe {

/// Packs the `wanted` responses in order, into at most `token_budget` rows each; a longer one goes alone.
///
/// A micro-batch is a prefix tree: a sequence has no rows for the tokens that it shares with the one before it, so a
/// group's prompt is computed once, and so is whatever neighbouring groups begin with. A subtree is split only if it
/// cannot fit whole. With `shares_prefixes` its parts then have their common tokens as a `shared_prefix`, and otherwise
/// each has them again.
std::vector<MicroBatch> pack_micro_batches(const TrainingBatch& batch, Index token_budget,
                                           const std::function<bool(const TrainingResponse&)>& wanted,
                                           bool shares_prefixes = true);

}  // namespace troupe
