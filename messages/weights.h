#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "messages/fields.h"
#include "messages/tokens.h"

namespace troupe {

/// A dense, row-major fp32 tensor in host memory.
struct TensorData {
  std::vector<std::int64_t> shape;
  std::vector<float> values;

  TROUPE_FIELDS(shape, values)
};

/// Immutable tensors by name. Engines in one process share their own form of it; anyone else reads one at a time.
class NamedTensors {
 public:
  virtual ~NamedTensors() = default;
  [[nodiscard]] virtual std::vector<std::string> names() const = 0;
  [[nodiscard]] virtual TensorData read(const std::string& name) const = 0;
};

/// One whole version of a model. Holding it pins that version.
struct WeightSnapshot {
  Version version = 0;
  std::shared_ptr<const NamedTensors> tensors;
  /// Rises when a run goes back to a checkpoint, and so uses version numbers again. The controller sets it.
  std::int64_t incarnation = 0;

  TROUPE_FIELDS(version, tensors, incarnation)
};

/// All that a trainer needs to go on from between two updates. Moments are named as the weights are.
struct TrainerState {
  std::shared_ptr<const NamedTensors> weights;
  std::shared_ptr<const NamedTensors> first_moments;
  std::shared_ptr<const NamedTensors> second_moments;
  std::int64_t updates = 0;
  ModelId model = 0;

  TROUPE_FIELDS(weights, first_moments, second_moments, updates, model)
};

struct ShardAddress {
  std::string endpoint;
  std::uint64_t id = 0;

  bool operator==(const ShardAddress&) const = default;

  TROUPE_FIELDS(endpoint, id)
};

/// Where another process can fetch tensors.
struct TensorsAddress {
  std::string endpoint;
  std::uint64_t id = 0;
  std::vector<ShardAddress> other_shards;  ///< For tensors that are sharded over several ranks.

  bool operator==(const TensorsAddress&) const = default;

  TROUPE_FIELDS(endpoint, id, other_shards)
};

}  // namespace troupe
