#pragma once

#include "engines/ops/common/basics.h"

/// How many logits the head computes at a time.
namespace troupe {

/// 128 MB of logits on a CPU. Each chunk reads and writes the head's whole gradient, so chunks that are much smaller
/// are slower.
inline constexpr Index cpu_chunk_logits = Index{1} << 25;
inline constexpr Index gpu_chunk_logits = 4 * cpu_chunk_logits;
/// The fused scores make no copy of the logits, so they take more in less memory.
inline constexpr Index fused_chunk_bytes = Index{1} << 30;

}  // namespace troupe
