#pragma once

#include <memory>

#include "engines/model/block.h"

namespace troupe {

/// A mixture of SwiGLU experts, under Qwen's names.
struct ExpertSettings {
  Index hidden_size = 0;
  Index experts = 0;
  Index width = 0;  ///< Each expert's intermediate size.
  Index experts_per_token = 0;
  bool renormalises = false;  ///< The weights of a token's experts sum to 1.
  Index shared_width = 0;     ///< Of an expert that every token takes, under a sigmoid gate; 0 if there is none.
  Index layer = 0;            ///< Among the layers that have experts.
};

/// Tensor parallelism gives each rank some whole experts, and splits the shared one as an MLP.
std::shared_ptr<const Block> make_experts(const ExpertSettings& settings);

}  // namespace troupe
