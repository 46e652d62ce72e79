#include <algorithm>

#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

Architecture phi3(const ConfigReader& config) {
  config.allow_only("hidden_act", {"silu", "swish"});
  DenseModel dense = llama_sizes(config, {.context = 4096, .norm_eps = 1e-5});
  dense.attention.qkv_names = {"self_attn.qkv_proj"};
  dense.mlp.input_names = {"mlp.gate_up_proj"};
  if (config.has("sliding_window")) dense.windows.assign(dense.layer_count, config.size("sliding_window"));

  RopeKeys keys = single_rope_keys(config, 10000);
  const std::string type = keys.section + (config.has(keys.section + "rope_type") ? "rope_type" : "type");
  config.allow_only(type, {"default", "longrope", "su", "yarn"});  // The last two are its earlier names here.
  if (config.text(type, "default") != "default")
    keys.short_context = config.size("original_max_position_embeddings", 4096);
  dense.attention.rope = std::make_shared<Rope>(
      read_rope(config, keys, dense.attention.heads.head_dim, dense.model.context, /*partial_rotary_factor=*/1));
  // Past this, transformers rotates the whole sequence anew, so a token's probability would depend on what follows it.
  if (keys.short_context > 0) dense.model.context = std::min(dense.model.context, keys.short_context);
  return dense.build();
}

}  // namespace troupe::family
