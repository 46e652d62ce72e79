#pragma once

#include <c10/core/TensorOptions.h>

#include "engines/devices/placement.h"

namespace troupe {

/// For activations. With the CPU kernels they are in fp32 whatever the compute type, and each product rounds them.
at::TensorOptions tensor_options(Placement placement);

}  // namespace troupe
