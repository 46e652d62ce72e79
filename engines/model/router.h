#pragma once

#include "engines/model/block_pass.h"

namespace troupe {

/// A softmax over all experts, of which each token takes the likeliest few.
struct RouterSettings {
  Index layer = 0;  ///< Among the layers that have experts.
  Index experts_per_token = 0;
  bool renormalises = false;  ///< The weights of a token's experts sum to 1.
};

/// Both are [rows, experts a token].
struct Routed {
  at::Tensor experts;
  at::Tensor weights;  ///< In fp32. The backward pass through them adds the balancing loss's gradient.
};

/// Chooses each row's experts, or takes those that the batch gives, and fills in the batch's RouterTables. The weights
/// always come from `logits`, so the router trains under replay too.
Routed route(const at::Tensor& logits, const RouterSettings& settings, const BlockPass& pass);

}  // namespace troupe
