#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "messages/weights.h"

namespace troupe {

/// Named tensors that can also be read where they lie, which spares a GPU's a trip through host memory.
class DeviceTensors : public NamedTensors {
 public:
  /// Dense, in any type and on any device. It may share memory with the original, so it must not be written to.
  [[nodiscard]] virtual at::Tensor tensor(const std::string& name) const = 0;

  [[nodiscard]] TensorData read(const std::string& name) const override;
};

/// Without a copy.
at::Tensor as_tensor(TensorData data);

/// As DeviceTensors::tensor, of any tensors. Pieces are put together on the device of the first.
at::Tensor read_tensor(const NamedTensors& tensors, const std::string& name);

}  // namespace troupe
