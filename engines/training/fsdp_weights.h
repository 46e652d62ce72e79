#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engines/training/mesh.h"
#include "engines/weights/model_weights.h"

namespace troupe {

/// FSDP: a model whose matrices are sharded over the data-parallel group. A layer's matrices are all-gathered, in the
/// compute type, one layer ahead of the pass, and freed behind it. Their gradient is reduce-scattered into the shards'
/// as soon as it is complete. The matrices outside the layers stay gathered from `begin` to `end`. All ranks of the
/// group make the same calls.
class FsdpWeights {
 public:
  FsdpWeights(const std::shared_ptr<const ModelLayout>& model, const ModelWeights& shards, const Mesh& mesh,
              Placement placement);
  FsdpWeights(const FsdpWeights&) = delete;
  FsdpWeights& operator=(const FsdpWeights&) = delete;

  /// The tensors keep their identity, which autograd needs, but have memory only while they are gathered.
  [[nodiscard]] const std::shared_ptr<const ModelWeights>& weights() const { return weights_; }

  /// Starts the all-gathers for a batch, and allocates gradients if they are being recorded.
  void begin();

  /// The transformer's BeforeLayer.
  void before_layer(Index layer, const at::Tensor& delta);

  void end_pass();

  /// Waits until the shards have their gradients.
  void end();

 private:
  /// A weight or a bias.
  struct Gathered {
    at::Tensor shard;
    at::Tensor padded;    ///< Every rank's shard, end to end.
    at::Tensor used;      ///< `padded` without its padding.
    at::Tensor gradient;  ///< The gradient of `padded`, while it is being accumulated.
  };

  struct Unit {
    std::vector<Gathered> tensors;
    std::optional<RankGroup::Work> arrival;  ///< The all-gather. Set while the unit has memory.
  };

  void fetch(Unit& unit);
  void free(Unit& unit);
  static void open_gradient(Unit& unit);
  void send_gradient(Unit& unit);

  /// Makes `layer` ready, fetches `next` if there is such a layer, and frees the rest.
  void move_to(Index layer, Index next);

  std::shared_ptr<RankGroup> dp_group_;
  std::vector<Unit> layers_;
  Unit outside_;
  RankGroup::Work last_work_ = 0;
  std::shared_ptr<const ModelWeights> weights_;
};

}  // namespace troupe
