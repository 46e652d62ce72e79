#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engines/distributed/group_rank.h"
#include "engines/ops/common/shapes.h"

namespace at {
class Tensor;
}  // namespace at

namespace troupe {

struct BlockPass;
struct DeviceBatch;

/// How tensor parallelism splits a matrix [out, in], in Megatron's terms.
enum class TensorSplit : std::uint8_t {
  none,
  column,  ///< Each rank has some outputs of every section.
  row,     ///< Each rank has some inputs, and the ranks sum their outputs.
};

struct Normal {
  double mean = 0;
  double deviation = 0;
};

/// One weight of a block, with its bias. Projections that read the same input are fused into one, since one wide
/// product is faster than several narrow ones.
struct ParameterSpec {
  /// The names in the checkpoint, after the layer's prefix: one for each section, but the first name takes any
  /// sections that are left over.
  std::vector<std::string> names;
  std::vector<Index> sections;  ///< The number of outputs of each fused part.
  Index inputs = 0;             ///< 0 for a vector, such as a norm's weight.
  bool bias = false;
  TensorSplit split = TensorSplit::none;
  bool has_suffix = true;  ///< The tensor's name ends in `.weight`.
  /// It stays in fp32 whatever the compute type, and is never quantised, adapted or sharded by FSDP.
  bool exact = false;
  std::vector<Index> stored_shape;  ///< If the checkpoint's tensor has more dimensions.
  std::optional<Normal> initial;    ///< For a vector in a model with random weights. By default it is a norm's.
  /// The matrix holds this many experts, one below the other. Where a checkpoint has tensors for each expert, these are
  /// their names after the expert's number.
  Index experts = 0;
  std::vector<std::string> expert_names;
};

/// What must not change when a run resumes. Checkpoints store these names, so they are fixed.
using FixedSettings = std::map<std::string, std::variant<bool, Index, double, std::string, std::vector<Index>>>;

/// How a trainer computes, for the memory estimate.
struct ComputeForm {
  bool cpu_kernels = false;
  Index value_bytes = 0;
  Index tp_size = 1;  ///< The estimate divides every count of activations by it.
};

/// A layer's token mixer, such as attention, or its feed-forward. It holds sizes and no weights. Sharding, LoRA,
/// checkpoints, the KV cache and the memory estimate know a block only by what it declares here.
class Block {
 public:
  virtual ~Block() = default;

  /// The name by which `model.lora.targets` selects all its matrices.
  [[nodiscard]] virtual std::string_view kind() const = 0;

  /// In the order of the forward pass. BlockPass finds each by its index here.
  [[nodiscard]] virtual std::vector<ParameterSpec> parameters() const = 0;

  /// What the block keeps in the KV cache for each token. A block without heads keeps nothing.
  [[nodiscard]] virtual KvSpec state() const { return {}; }

  /// What it keeps for a sequence of any length. A block without heads keeps nothing.
  [[nodiscard]] virtual DeltaShape recurrent_state() const { return {}; }

  [[nodiscard]] virtual FixedSettings fixed_settings() const = 0;

  /// How many values its backward pass keeps for each token.
  [[nodiscard]] virtual Index kept_activations(ComputeForm form) const = 0;

  /// How many more it needs for each token while it computes, if they are many.
  [[nodiscard]] virtual Index passing_activations(ComputeForm /*form*/) const { return 0; }

  [[nodiscard]] virtual bool can_split(Index tp_size) const = 0;

  /// The same block with one tensor-parallel rank's sizes.
  [[nodiscard]] virtual std::shared_ptr<const Block> shard(GroupRank rank) const = 0;

  /// Adds to the batch whatever `forward` needs on the device and no other layer has added.
  virtual void prepare(std::span<const std::int64_t> /*positions*/, DeviceBatch& /*batch*/) const {}

  /// Returns what is added to the residual stream. It copies nothing to the device, and never synchronises with it.
  [[nodiscard]] virtual at::Tensor forward(const BlockPass& pass) const = 0;
};

}  // namespace troupe
