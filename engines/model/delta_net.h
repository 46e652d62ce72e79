#pragma once

#include <memory>

#include "engines/model/block.h"

namespace troupe {

/// Qwen3.5's linear attention: a gated delta net, whose output is normalised head by head and gated. It keeps a state
/// of a fixed size in place of a KV cache.
std::shared_ptr<const Block> make_delta_net(Index hidden_size, DeltaShape shape);

}  // namespace troupe
