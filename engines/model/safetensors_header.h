#pragma once

#include "engines/model/safetensors.h"

namespace troupe {

/// All that comes before the data of a file with these tensors, in this order. Needs each one's name, type and shape.
std::string safetensors_header(const std::vector<StoredTensor>& tensors);

}  // namespace troupe
