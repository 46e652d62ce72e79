#include <algorithm>

#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {
namespace {

DenseModel with_multipliers(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 2048});
  dense.attention.qkv_bias = dense.attention.output_bias = config.flag("attention_bias", false);
  dense.attention.heads.softmax_scale = config.positive("attention_multiplier", 1);
  dense.model.embedding_scale = config.positive("embedding_multiplier", 1);
  dense.model.branch_scale = config.positive("residual_multiplier", 1);
  dense.model.logit_scale = 1 / config.positive("logits_scaling", 1);
  return dense;
}

}  // namespace

Architecture granite(const ConfigReader& config) {
  DenseModel dense = with_multipliers(config);
  dense.mlp.bias = config.flag("mlp_bias", false);
  return dense.build();
}

Architecture granite4(const ConfigReader& config) {
  const auto is_attention = [](const nlohmann::json& type) { return type == "attention" || type == "full_attention"; };
  const nlohmann::json* const types = config.find("layer_types");
  if (types == nullptr || !types->is_array() || !std::ranges::all_of(*types, is_attention)) {
    config.refuse("layer_types", "must all be attention; Granite 4's Mamba layers are not supported");
  }
  if (config.count("num_local_experts", 8) > 0) {
    config.refuse("num_local_experts", "must be 0; Granite 4's experts are not supported");
  }
  if (config.text("position_embedding_type", "") != "rope") config.refuse("position_embedding_type", "must be rope");
  DenseModel dense = with_multipliers(config);
  dense.mlp.intermediate_size = config.size("shared_intermediate_size", 1024);
  dense.mlp.input_names = {"shared_mlp.input_linear"};
  dense.mlp.output_name = "shared_mlp.output_linear";
  return dense.build();
}

}  // namespace troupe::family
