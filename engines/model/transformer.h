#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "engines/kernels/heads.h"
#include "engines/model/model_weights.h"
#include "engines/model/packed_tokens.h"

namespace troupe {

/// A layer's attention: over the packed rows alone in training, and over the KV cache in sampling.
using Attend = std::function<at::Tensor(Index layer, const AttentionInput& input)>;

/// The one definition of the model, for sampling and training alike. It holds no weights.
class Transformer {
 public:
  Transformer(std::shared_ptr<const ModelLayout> layout, Placement placement, bool recompute_activations = false);

  /// The last hidden state of each of `tokens.output_rows`. `weights` must outlive any backward pass.
  [[nodiscard]] at::Tensor hidden_states(const WeightProvider& weights, const PackedTokens& tokens,
                                         const Attend& attend) const;

  /// Logits, or one value a row.
  [[nodiscard]] at::Tensor head(const WeightProvider& weights, const at::Tensor& hidden) const;

  [[nodiscard]] const ModelLayout& layout() const { return *layout_; }

 private:
  /// Undefined for a model with learned positions.
  [[nodiscard]] at::Tensor rotary_turns(const std::vector<std::int64_t>& positions) const;

  std::shared_ptr<const ModelLayout> layout_;
  at::TensorOptions options_;
  bool recompute_activations_;
};

}  // namespace troupe
