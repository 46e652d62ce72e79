#pragma once

#include "engines/hub/model_source.h"

namespace troupe {

inline constexpr const char* tiny_model_name = "builtin:tiny";

/// A two-layer Llama with random weights. Its 16 tokens are the digits (as ids 0 to 9), `+-=,`, a space and `<eos>`.
ModelSource tiny_model();

}  // namespace troupe
