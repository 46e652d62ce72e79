#pragma once

#include <functional>
#include <memory>

#include "messages/weights.h"

namespace troupe {

/// Lets a message carry its tensors' address in place of their values.
struct TensorRoute {
  std::function<TensorsAddress(const std::shared_ptr<const NamedTensors>&)> offer;
  std::function<std::shared_ptr<const NamedTensors>(const TensorsAddress&)> claim;
};

/// For every message that this thread encodes or decodes from now on.
void route_tensors(TensorRoute route);

}  // namespace troupe
