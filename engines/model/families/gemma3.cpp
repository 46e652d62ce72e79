#include <algorithm>
#include <cmath>

#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {
namespace {

/// Layers with full attention and layers with a sliding window have a RoPE each. In the configs of transformers 4,
/// `rope_scaling` applies only to the former.
std::shared_ptr<const Rope> gemma3_rope(const ConfigReader& config, const DenseModel& dense, bool slides) {
  for (const char* key : {"rope_parameters/rope_type", "rope_parameters/rope_theta"}) config.forbid(key);
  if (config.has("rope_parameters")) config.forbid("rope_scaling");
  const RopeKeys local{.section = "rope_parameters/sliding_attention/", .theta = "rope_local_base_freq"};
  const RopeKeys global{.section = config.has("rope_scaling") ? "rope_scaling/" : "rope_parameters/full_attention/",
                        .default_theta = 1e6};
  return std::make_shared<Rope>(
      read_rope(config, slides ? local : global, dense.attention.heads.head_dim, dense.model.context));
}

}  // namespace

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

  const auto local = gemma3_rope(config, dense, /*slides=*/true);
  const auto global = gemma3_rope(config, dense, /*slides=*/false);
  Architecture model = dense.model;
  model.context = std::max(model.context, global->stretched_context);
  for (Index layer = 0; layer < dense.layer_count; ++layer) {
    dense.attention.rope = dense.windows[layer] > 0 ? local : global;
    model.layers.push_back(dense.layer(layer));
  }
  return model;
}

}  // namespace troupe::family
