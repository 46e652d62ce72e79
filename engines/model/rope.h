#pragma once

#include <optional>
#include <vector>

#include "engines/ops/common/basics.h"

namespace troupe {

class ConfigReader;

/// Rotary position embeddings.
struct Rope {
  double theta = 0;
  std::vector<float> frequencies;  ///< After any scaling, one for each pair of dimensions that is rotated.
  float magnitude = 1;             ///< Of the cosines and sines.
  bool interleaved = false;        ///< Dimension 2i pairs with 2i + 1, instead of the first half with the second.
  Index stretched_context = 0;     ///< What YaRN reaches. Configs often leave the context itself at its old length.
};

/// Reads either layout of the config. `partial_rotary_factor` is the default of a family that may rotate only a part of
/// each head.
Rope read_rope(const ConfigReader& config, Index head_dim, Index context, std::optional<double> partial_rotary_factor);

}  // namespace troupe
