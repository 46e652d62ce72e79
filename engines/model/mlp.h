#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engines/model/block.h"

namespace troupe {

/// A dense feed-forward. The names are Llama's unless a family changes them.
struct MlpSettings {
  Index hidden_size = 0;
  Index intermediate_size = 0;
  Activation activation = Activation::swiglu;
  bool bias = false;
  /// Or one name, if the checkpoint has them fused or there is no gate.
  std::vector<std::string> input_names{"mlp.gate_proj", "mlp.up_proj"};
  std::string output_name = "mlp.down_proj";
};

std::shared_ptr<const Block> make_mlp(MlpSettings settings);

}  // namespace troupe
