#include <algorithm>

#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"
#include "engines/model/families/mixture.h"

namespace troupe::family {

Architecture qwen3_moe(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 32768, .kv_heads = 4, .intermediate_size = 6144});
  if (config.flag("use_sliding_window", false) && !config.is_null("sliding_window")) {
    dense.windows.assign(dense.layer_count, config.size("sliding_window", 4096));
  }
  dense.attention.qk_norm = true;
  dense.attention.qkv_bias = dense.attention.output_bias = config.flag("attention_bias", false);
  Architecture model = dense.build();

  const ExpertSettings experts = read_experts(
      config,
      {.experts = 128, .width = 768, .experts_per_token = 8, .renormalises = config.flag("norm_topk_prob", false)});
  const Index period = config.size("decoder_sparse_step", 1);
  const nlohmann::json* const listed = config.find("mlp_only_layers");
  if (listed != nullptr && !listed->is_array()) config.refuse("mlp_only_layers", "must be a list of layers");
  for (Index layer = period - 1; layer < dense.layer_count; layer += period) {
    const auto is_this = [layer](const nlohmann::json& one) { return one == layer; };
    if (listed == nullptr || std::ranges::none_of(*listed, is_this)) give_experts(model, layer, experts);
  }
  return model;
}

}  // namespace troupe::family
