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

  TROUPE_FIELDS(version, tensors)
};

}  // namespace troupe
