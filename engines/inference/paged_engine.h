#pragma once

#include <memory>

#include "engines/inference/inference_engine.h"

namespace troupe {

/// Continuous batching over a paged KV cache, with each group's prompt computed and stored once.
std::shared_ptr<InferenceEngine> make_paged_engine(const InferenceEngineSettings& settings);

}  // namespace troupe
