#include "engines/model/delta_net.h"
#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"
#include "engines/model/families/mixture.h"

// Positions have three axes for images. For text the axes are equal, which leaves plain RoPE.
namespace troupe::family {
namespace {

/// A published checkpoint has the text model's config inside that of a model that also sees.
ConfigReader qwen3_5_text(const ConfigReader& config) {
  return config.text("model_type").ends_with("_text") ? config : config.section("text_config");
}

DeltaShape read_delta_shape(const ConfigReader& text) {
  constexpr Index most = 1 << 12;
  const auto size = [&](const std::string& key, Index fallback) {
    if (text.size(key, fallback) > most) text.refuse(key, "must be at most " + std::to_string(most));
    return text.size(key, fallback);
  };
  const DeltaShape shape{.key_heads = size("linear_num_key_heads", 16),
                         .value_heads = size("linear_num_value_heads", 32),
                         .key_dim = size("linear_key_head_dim", 128),
                         .value_dim = size("linear_value_head_dim", 128),
                         .conv_taps = size("linear_conv_kernel_dim", 4)};
  if (shape.value_heads % shape.key_heads != 0) {
    text.refuse("linear_num_key_heads", "must divide linear_num_value_heads");
  }
  return shape;
}

Architecture qwen3_5_hybrid(const ConfigReader& config, Index default_kv_heads) {
  const ConfigReader text = qwen3_5_text(config);
  refuse_other_mathematics(text);
  text.allow_only("attn_output_gate", {true});
  text.allow_only("output_gate_type", {"silu", "swish"});
  DenseModel dense = llama_like(text, {.context = 32768,
                                       .head_dim = 256,
                                       .kv_heads = default_kv_heads,
                                       .partial_rotary_factor = 0.25,
                                       .intermediate_size = 12288});
  dense.model.tied_head = config.flag("tie_word_embeddings", dense.model.tied_head);
  dense.model.norm.zero_centered = true;
  dense.model.names.nested_base = "model.language_model.";
  dense.model.names.carried = {"model.visual.", "mtp."};
  dense.attention.qk_norm = dense.attention.output_gate = true;
  dense.attention.qkv_bias = dense.attention.output_bias = text.flag("attention_bias", false);
  Architecture model = dense.build();

  const std::shared_ptr<const Block> delta_net = make_delta_net(model.hidden_size, read_delta_shape(text));
  const Index period = text.size("full_attention_interval", 4);
  for (Index layer = 0; layer < dense.layer_count; ++layer) {
    const std::string key = "layer_types/" + std::to_string(layer);
    text.allow_only(key, {"full_attention", "linear_attention"});
    const bool is_linear = text.has("layer_types") ? text.text(key) == "linear_attention" : (layer + 1) % period != 0;
    if (is_linear) model.layers[layer].mixer.block = delta_net;
  }
  return model;
}

}  // namespace

Architecture qwen3_5(const ConfigReader& config) {
  return qwen3_5_hybrid(config, /*default_kv_heads=*/4);
}

Architecture qwen3_5_moe(const ConfigReader& config) {
  Architecture model = qwen3_5_hybrid(config, /*default_kv_heads=*/2);
  const ConfigReader text = qwen3_5_text(config);
  const ExpertSettings experts =
      read_experts(text, {.experts = 256,
                          .width = 512,
                          .experts_per_token = 8,
                          .renormalises = true,
                          .shared_width = text.size("shared_expert_intermediate_size", 512)});
  for (Index layer = 0; layer < std::ssize(model.layers); ++layer) give_experts(model, layer, experts);
  return model;
}

}  // namespace troupe::family
