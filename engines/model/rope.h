#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engines/ops/common/basics.h"

namespace troupe {

class ConfigReader;

/// Rotary position embeddings.
struct Rope {
  double theta = 0;
  std::vector<float> frequencies;  ///< After any scaling, one for each pair of dimensions that is rotated.
  float magnitude = 1;             ///< Scales the cosines and sines.
  bool interleaved = false;        ///< Dimension 2i pairs with 2i + 1, instead of the first half with the second.
  /// The context length that YaRN reaches. Configs often leave their own at the original length.
  Index stretched_context = 0;
};

/// Where a config describes one RoPE.
struct RopeKeys {
  std::string section;               ///< With its final slash.
  std::string theta = "rope_theta";  ///< At the top of the config, for when the section has no `rope_theta`.
  double default_theta = 10000;
  Index short_context = 0;  ///< If not 0, the scaling is LongRoPE, which has short factors for contexts up to this.
};

/// The keys of a model whose layers all have the same RoPE. transformers 4 keeps the base at the top and any scaling in
/// `rope_scaling`; 5 keeps both in `rope_parameters`.
RopeKeys single_rope_keys(const ConfigReader& config, double default_theta);

/// `partial_rotary_factor` is the default of a family that may rotate only a part of each head.
Rope read_rope(const ConfigReader& config, const RopeKeys& keys, Index head_dim, Index context,
               std::optional<double> partial_rotary_factor = std::nullopt);

}  // namespace troupe
