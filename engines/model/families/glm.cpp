#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {
namespace {

DenseModel glm_parts(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 131072,
                                         .head_dim = 128,
                                         .norm_eps = 1.5625e-7,
                                         .partial_rotary_factor = 0.5,
                                         .interleaved_rope = true});
  dense.attention.qkv_bias = config.flag("attention_bias", true);
  dense.mlp.input_names = {"mlp.gate_up_proj"};
  return dense;
}

}  // namespace

Architecture glm(const ConfigReader& config) {
  return glm_parts(config).build();
}

Architecture glm4(const ConfigReader& config) {
  DenseModel dense = glm_parts(config);
  dense.norm_names.mixer.output_norm = "post_self_attn_layernorm";
  dense.norm_names.feed_forward.output_norm = "post_mlp_layernorm";
  return dense.build();
}

}  // namespace troupe::family
