#pragma once

#include "messages/training.h"

namespace troupe {

/// M2PO's choice, which needs a whole update's ratios. It marks in `column::dropped` the tokens of largest squared
/// log-ratio to the sampler, until the other weighted tokens average at most `limit`. `policy` is the batch's forward
/// pass.
void mark_for_m2po(TrainingBatch& batch, const ForwardResult& policy, double limit);

}  // namespace troupe
