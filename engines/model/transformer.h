#pragma once

#include <functional>
#include <memory>

#include "engines/devices/placement.h"
#include "engines/model/block_pass.h"
#include "engines/model/packed_tokens.h"

namespace troupe {

/// Is called before each layer, and once more after the last, with the output of the layer before.
using BeforeLayer = std::function<void(Index layer, const at::Tensor& delta)>;

/// The one definition of the model, for sampling and training alike. It holds no weights. Each tensor-parallel rank
/// makes the same calls with its own shard of them, and attends with its own heads.
class Transformer {
 public:
  Transformer(std::shared_ptr<const ModelLayout> layout, Placement placement, bool recompute_activations = false,
              TensorParallel tp = {});

  /// Puts the tokens on the device. On a CPU it reuses the memory of what `batch` held before, so it allocates
  /// nothing for a decode step.
  void prepare(const PackedTokens& tokens, DeviceBatch& batch) const;
  [[nodiscard]] DeviceBatch prepare(const PackedTokens& tokens) const;

  /// The last hidden state of each output row. It copies nothing to the device, and never synchronises with it.
  /// `weights` must outlive any backward pass.
  [[nodiscard]] at::Tensor hidden_states(const WeightProvider& weights, const DeviceBatch& batch, const Mixers& mixers,
                                         const BeforeLayer& before_layer = nullptr) const;

  /// The logits of this rank's part of the vocabulary, or one value a row in fp32.
  [[nodiscard]] at::Tensor head(const WeightProvider& weights, const at::Tensor& hidden) const;

  /// The logits of the whole vocabulary, without a gradient.
  [[nodiscard]] at::Tensor logits(const WeightProvider& weights, const at::Tensor& hidden) const;

  [[nodiscard]] const ModelLayout& layout() const { return *layout_; }
  [[nodiscard]] const at::TensorOptions& options() const { return options_; }
  [[nodiscard]] ComputeType compute_type() const { return compute_type_; }
  [[nodiscard]] const TensorParallel& tp() const { return tp_; }
  /// The architecture with this tensor-parallel rank's sizes.
  [[nodiscard]] const Architecture& own_architecture() const { return own_; }

 private:
  /// The residual stream, and the last block's output, which the next fused add-and-norm adds to it.
  struct Stream {
    at::Tensor residual;
    at::Tensor delta;
  };

  [[nodiscard]] Stream embed_tokens(const WeightProvider& weights, const DeviceBatch& batch) const;
  [[nodiscard]] Stream run_layer(Index layer, const Stream& stream, const WeightProvider& weights,
                                 const DeviceBatch& batch, const Mixers& mixers) const;

  std::shared_ptr<const ModelLayout> layout_;
  at::TensorOptions options_;
  ComputeType compute_type_;
  bool recompute_activations_;
  TensorParallel tp_;
  Architecture own_;
};

}  // namespace troupe
