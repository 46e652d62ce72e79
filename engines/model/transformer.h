#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "engines/distributed/tensor_parallel.h"
#include "engines/model/packed_tokens.h"
#include "engines/ops/heads.h"
#include "engines/weights/model_weights.h"

namespace troupe {

/// A layer's attention: over the packed rows alone in training, and over the KV cache in sampling.
using Attend = std::function<at::Tensor(Index layer, const AttentionInput& input)>;

/// Is called before each layer, and once more after the last, with the output of the layer before.
using BeforeLayer = std::function<void(Index layer, const at::Tensor& delta)>;

/// The one definition of the model, for sampling and training alike. It holds no weights. Each rank of a team makes the
/// same calls with its own share of them, and attends with its own heads.
class Transformer {
 public:
  Transformer(std::shared_ptr<const ModelLayout> layout, Placement placement, bool recompute_activations = false,
              TensorParallel tp = {});

  /// The last hidden state of each of `tokens.output_rows`. `weights` must outlive any backward pass.
  [[nodiscard]] at::Tensor hidden_states(const WeightProvider& weights, const PackedTokens& tokens,
                                         const Attend& attend, const BeforeLayer& before_layer = nullptr) const;

  /// The logits of this rank's part of the vocabulary, or one value a row in fp32.
  [[nodiscard]] at::Tensor head(const WeightProvider& weights, const at::Tensor& hidden) const;

  /// Those of the whole vocabulary, without a gradient.
  [[nodiscard]] at::Tensor logits(const WeightProvider& weights, const at::Tensor& hidden) const;

  [[nodiscard]] const ModelLayout& layout() const { return *layout_; }
  [[nodiscard]] const TensorParallel& tp() const { return tp_; }
  [[nodiscard]] HeadShape own_heads() const { return own_heads_; }

 private:
  [[nodiscard]] at::Tensor embed_tokens(const std::vector<std::int64_t>& ids, const LinearWeights& table) const;

  /// Undefined for a model with learned positions.
  [[nodiscard]] at::Tensor rope_cos_sin(const std::vector<std::int64_t>& positions) const;

  std::shared_ptr<const ModelLayout> layout_;
  at::TensorOptions options_;
  bool recompute_activations_;
  TensorParallel tp_;
  HeadShape own_heads_;
};

}  // namespace troupe
