#include <cmath>

#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

Architecture gemma3(const ConfigReader& config) {
  config.allow_only("hidden_activation", {"gelu_pytorch_tanh"});
  config.forbid("attn_logit_softcapping");
  config.forbid("final_logit_softcapping");
  config.allow_only("use_bidirectional_attention", {false});
  if (config.is_null("sliding_window")) config.refuse("sliding_window", "must be a positive number");

  DenseModel dense = llama_sizes(config, {.context = 131072, .head_dim = 256, .kv_heads = 4, .tied_head = true});
  dense.model.embedding_scale = std::sqrt(static_cast<double>(dense.model.hidden_size));
  dense.model.norm.zero_centered = true;
  dense.attention.qk_norm = true;
  dense.attention.qkv_bias = dense.attention.output_bias = config.flag("attention_bias", false);
  dense.attention.heads.softmax_scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
  dense.mlp.activation = Activation::geglu_tanh;
  dense.norm_names = {
      .mixer = {.norm = "input_layernorm", .output_norm = "post_attention_layernorm"},
      .feed_forward = {.norm = "pre_feedforward_layernorm", .output_norm = "post_feedforward_layernorm"}};
  const Index period = config.size("sliding_window_pattern", 6);
  dense.windows =
      sliding_windows(config, dense.layer_count, [period](Index layer) { return (layer + 1) % period != 0; });
  return build_with_two_ropes(config, dense, {.theta = "rope_local_base_freq"}, {.default_theta = 1e6});
}

}  // namespace troupe::family
