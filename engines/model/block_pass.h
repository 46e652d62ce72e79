#pragma once

#include <c10/core/GradMode.h>

#include <functional>

#include "engines/distributed/tensor_parallel.h"
#include "engines/model/device_batch.h"
#include "engines/model/layout.h"
#include "engines/ops/common/delta_operands.h"
#include "engines/ops/common/operands.h"

namespace troupe {

/// Where the transformer gets a module's parameters, just before it uses them.
class WeightProvider {
 public:
  virtual ~WeightProvider() = default;

  [[nodiscard]] virtual const LinearWeights& module(ModuleId id) const = 0;
};

/// A layer's attention: over the packed rows alone in training, and over the KV cache in sampling.
using Attend = std::function<at::Tensor(Index layer, const AttentionInput& input)>;

/// A layer's gated delta net, likewise: over the packed rows, or from the cached states.
using Recur = std::function<at::Tensor(Index layer, const DeltaInput& input)>;

/// The operations by which tokens see each other. They are all that differs between sampling and training.
struct Mixers {
  Attend attend;
  Recur recur;
};

/// All that a block's forward pass sees. Its projections take care of tensor parallelism, LoRA and recomputation. A
/// `parameter` is an index into Block::parameters.
struct BlockPass {
  const WeightProvider& provider;
  const SublayerModules& modules;
  const TensorParallel& tp;
  const DeviceBatch& batch;
  const Mixers& mixers;
  Index layer;
  NormKind norm;
  Normed input;
  Index rows;              ///< The input's rows, over all tensor-parallel ranks.
  at::Tensor input_rows;   ///< If defined, the input has only these rows of the batch.
  at::Tensor output_rows;  ///< If defined, the output is wanted only for these rows.

  [[nodiscard]] const LinearWeights& weights(std::size_t parameter) const {
    return provider.module(modules.first + parameter);
  }

  /// A column-parallel product with the normalised input.
  [[nodiscard]] at::Tensor project_input(std::size_t parameter) const;

  [[nodiscard]] at::Tensor attend(const AttentionInput& heads) const { return mixers.attend(layer, heads); }
  [[nodiscard]] at::Tensor recur(const DeltaInput& heads) const { return mixers.recur(layer, heads); }

  /// A row-parallel product that gives the block's output. `inner` has all `rows`.
  [[nodiscard]] at::Tensor project_output(at::Tensor inner, std::size_t parameter, Remake remake_inner = nullptr) const;
};

/// Null unless gradients are being recorded: only a backward pass recomputes an input, and making a Remake allocates.
template <class Make>
Remake for_backward(const Make& make) {
  return c10::GradMode::is_enabled() ? Remake(make) : nullptr;
}

}  // namespace troupe
