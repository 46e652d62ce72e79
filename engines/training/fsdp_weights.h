#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engines/training/mesh.h"
#include "engines/weights/model_weights.h"

namespace troupe {

/// A model whose matrices lie in shards on several teams. A layer's are gathered, in the compute type, one layer ahead
/// of the pass, and freed behind it; their gradient is summed into the shards' as soon as it is complete. What lies
/// outside the layers stays from `begin` to `end`. All peers make the same calls.
class FsdpWeights {
 public:
  FsdpWeights(const std::shared_ptr<const ModelLayout>& model, const ModelWeights& shards, const Mesh& mesh,
              Placement placement);
  FsdpWeights(const FsdpWeights&) = delete;
  FsdpWeights& operator=(const FsdpWeights&) = delete;

  /// Its tensors are always the same, which autograd needs, but have memory only while they are gathered.
  [[nodiscard]] const std::shared_ptr<const ModelWeights>& weights() const { return weights_; }

  /// Gradients are made if they are being recorded.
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
    at::Tensor padded;    ///< Every peer's shard, end to end.
    at::Tensor used;      ///< Its first rows.
    at::Tensor gradient;  ///< Of `padded`, while it is being summed.
  };

  struct Unit {
    std::vector<Gathered> tensors;
    std::optional<RankGroup::Work> arrival;  ///< Set while it has memory.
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
