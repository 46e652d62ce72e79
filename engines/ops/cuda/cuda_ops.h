#pragma once

#include "engines/ops/common/ragged_batch.h"

/// The operations that a GPU runs in place of the reference form. They call only ATen, so every build compiles them.
namespace troupe::cuda {

/// A RaggedAttention in one fused call: FlashAttention or the memory-efficient operator. Heads that neither takes go to
/// the reference form.
at::Tensor ragged_attention(const SplitHeads& heads, const RaggedBatch& batch, Index window);

}  // namespace troupe::cuda
