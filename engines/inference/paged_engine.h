#pragma once

#include <memory>

#include "engines/inference/inference_engine.h"

namespace troupe {

/// Whether this process can sample from int8 weights at `placement`.
bool can_quantize(Placement placement);

/// Continuous batching over a paged KV cache, with each group's prompt computed and stored once.
std::shared_ptr<InferenceEngine> make_paged_engine(const InferenceEngineSettings& settings);

}  // namespace troupe
