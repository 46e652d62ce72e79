#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "messages/weights.h"

namespace troupe {

/// Named tensors that can also be read on their own device, which spares GPU tensors a trip through host memory.
class DeviceTensors : public NamedTensors {
 public:
  /// Dense, in any type and on any device. It may share memory with the original, so it must not be written to.
  [[nodiscard]] virtual at::Tensor tensor(const std::string& name) const = 0;

  [[nodiscard]] TensorData read(const std::string& name) const override;
};

/// Takes over the values without a copy.
at::Tensor as_tensor(TensorData data);

/// As DeviceTensors::tensor, for any NamedTensors. Pieces are put together on the device of the first.
at::Tensor read_tensor(const NamedTensors& tensors, const std::string& name);

}  // namespace troupe
