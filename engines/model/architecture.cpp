#include "engines/model/architecture.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "engines/model/config_reader.h"
#include "engines/support/error.h"

// Each family's defaults are those of its config class in transformers.
namespace troupe {
namespace {

struct Defaults {
  Index context = 0;
  Index head_dim = 0;  ///< 0 divides the width among the heads.
  double norm_eps = 1e-6;
  std::optional<double>
      partial_rotary_factor;  ///< Of a head. Only a family that has this can turn less than all of it.
};

Index layer_count(const ConfigReader& config, const std::string& key) {
  constexpr Index most = 4096;
  if (config.size(key) > most) config.refuse(key, "must be at most " + std::to_string(most));
  return config.size(key);
}

/// `layer_types` says which layers have the window, and without it all from `first_layer` on do.
std::vector<Index> sliding_windows(const ConfigReader& config, Index layers, Index first_layer) {
  if (config.is_null("sliding_window")) return {};
  const Index window = config.size("sliding_window", 4096);
  std::vector<Index> windows;
  for (Index layer = 0; layer < layers; ++layer) {
    const std::string key = "layer_types/" + std::to_string(layer);
    config.allow_only(key, {"full_attention", "sliding_attention"});
    const bool slides = config.has("layer_types") ? config.text(key) == "sliding_attention" : layer >= first_layer;
    windows.push_back(slides ? window : 0);
  }
  return windows;
}

Architecture llama_like(const ConfigReader& config, const Defaults& defaults) {
  config.allow_only("hidden_act", {"silu", "swish"});
  // transformers takes a default only where these are absent.
  for (const char* key : {"rope_theta", "rope_parameters/rope_theta", "rms_norm_eps"}) {
    const bool given_elsewhere = std::string_view(key) == "rope_theta" && config.has("rope_parameters/rope_theta");
    if (config.is_null(key) && !given_elsewhere) config.refuse(key, "must be a positive number");
  }
  const Index hidden_size = config.size("hidden_size");
  const Index heads = config.size("num_attention_heads");
  const HeadShape attention{
      .heads = heads,
      .kv_heads = config.size("num_key_value_heads", heads),
      .head_dim = config.size("head_dim", defaults.head_dim > 0 ? defaults.head_dim : hidden_size / heads)};
  if (heads % attention.kv_heads != 0) config.refuse("num_key_value_heads", "must divide num_attention_heads");
  if (attention.head_dim == 0 || attention.head_dim % 2 != 0) config.refuse("head_dim", "must be even, to be rotated");
  const Index context = config.size("max_position_embeddings", defaults.context);
  const Rope rope = read_rope(config, attention.head_dim, context, defaults.partial_rotary_factor);
  return {.names = {.base = "model.",
                    .tokens = "embed_tokens",
                    .layers = "layers.",
                    .attention_norm = "input_layernorm",
                    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                    .attention_out = "self_attn.o_proj",
                    .mlp_norm = "post_attention_layernorm",
                    .mlp_in = {"mlp.gate_proj", "mlp.up_proj"},
                    .mlp_out = "mlp.down_proj",
                    .final_norm = "norm",
                    .buffers = {".rotary_emb.inv_freq"}},
          .vocabulary = config.size("vocab_size"),
          .context = std::max(context, rope.stretched_context),
          .layers = layer_count(config, "num_hidden_layers"),
          .hidden_size = hidden_size,
          .intermediate_size = config.size("intermediate_size"),
          .attention = attention,
          .norm_eps = config.positive("rms_norm_eps", defaults.norm_eps),
          .rope = rope,
          .tied_head = config.flag("tie_word_embeddings", false)};
}

Architecture llama(const ConfigReader& config) {
  Architecture model = llama_like(config, {.context = 2048});
  model.qkv_bias = model.attention_out_bias = config.flag("attention_bias", false);
  model.mlp_bias = config.flag("mlp_bias", false);
  return model;
}

Architecture mistral(const ConfigReader& config) {
  Architecture model = llama_like(config, {.context = 131072});
  model.windows = sliding_windows(config, model.layers, /*first_layer=*/0);
  return model;
}

Architecture qwen_like(const ConfigReader& config, Index default_head_dim) {
  Architecture model = llama_like(config, {.context = 32768, .head_dim = default_head_dim});
  if (config.flag("use_sliding_window", false)) {
    model.windows = sliding_windows(config, model.layers, config.count("max_window_layers", 28));
  }
  return model;
}

Architecture qwen2(const ConfigReader& config) {
  Architecture model = qwen_like(config, /*default_head_dim=*/0);
  model.qkv_bias = true;
  return model;
}

Architecture qwen3(const ConfigReader& config) {
  Architecture model = qwen_like(config, /*default_head_dim=*/128);
  model.names.query_norm = "self_attn.q_norm";
  model.names.key_norm = "self_attn.k_norm";
  model.qkv_bias = model.attention_out_bias = config.flag("attention_bias", false);
  return model;
}

Architecture glm(const ConfigReader& config) {
  Architecture model =
      llama_like(config, {.context = 131072, .head_dim = 128, .norm_eps = 1.5625e-7, .partial_rotary_factor = 0.5});
  model.names.mlp_in = {"mlp.gate_up_proj"};
  model.rope.interleaved = true;
  model.qkv_bias = config.flag("attention_bias", true);
  return model;
}

Architecture glm4(const ConfigReader& config) {
  Architecture model = glm(config);
  model.names.attention_out_norm = "post_self_attn_layernorm";
  model.names.mlp_out_norm = "post_mlp_layernorm";
  return model;
}

Architecture gpt2(const ConfigReader& config) {
  config.allow_only("activation_function", {"gelu_new", "gelu_pytorch_tanh"});
  config.allow_only("scale_attn_weights", {true});
  config.allow_only("scale_attn_by_inverse_layer_idx", {false});
  config.allow_only("add_cross_attention", {false});
  // transformers lets the names of the other families override GPT-2's own.
  const auto either = [&](const char* common, const char* own) { return config.has(common) ? common : own; };
  const Index hidden_size = config.size(either("hidden_size", "n_embd"));
  const Index heads = config.size(either("num_attention_heads", "n_head"));
  if (hidden_size % heads != 0) config.refuse("n_head", "must divide n_embd");
  return {.names = {.base = "transformer.",
                    .tokens = "wte",
                    .positions = "wpe",
                    .layers = "h.",
                    .attention_norm = "ln_1",
                    .qkv = {"attn.c_attn"},
                    .attention_out = "attn.c_proj",
                    .mlp_norm = "ln_2",
                    .mlp_in = {"mlp.c_fc"},
                    .mlp_out = "mlp.c_proj",
                    .final_norm = "ln_f",
                    .buffers = {".attn.bias", ".attn.masked_bias"}},
          .vocabulary = config.size("vocab_size"),
          .context = config.size(either("max_position_embeddings", "n_positions"), 1024),
          .layers = layer_count(config, either("num_hidden_layers", "n_layer")),
          .hidden_size = hidden_size,
          .intermediate_size = config.size("n_inner", 4 * hidden_size),
          .attention = {.heads = heads, .kv_heads = heads, .head_dim = hidden_size / heads},
          .activation = Activation::gelu_tanh,
          .norm_eps = config.positive("layer_norm_epsilon", 1e-5),
          .layer_norm = true,
          .qkv_bias = true,
          .attention_out_bias = true,
          .mlp_bias = true,
          .tied_head = config.flag("tie_word_embeddings", true),
          .stored_transposed = true};
}

}  // namespace

void Architecture::check_tokens(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    throw InputError("token id " + std::to_string(token) + " is outside the model's vocabulary of " +
                     std::to_string(vocabulary) + "; use the model's own tokenizer");
  }
}

Architecture read_architecture(const ModelSource& source) {
  static const std::map<std::string, Architecture (*)(const ConfigReader&)> families{
      {"glm", glm},           {"glm4", glm4},       {"gpt2", gpt2},   {"llama", llama},
      {"ministral", mistral}, {"mistral", mistral}, {"qwen2", qwen2}, {"qwen3", qwen3}};

  const auto file = source.files.find("config.json");
  if (file == source.files.end()) throw InputError(source.name + ": has no config.json; name a Hugging Face model");
  const ConfigReader config(source.name + "/config.json", file->second);
  std::vector<nlohmann::json> supported;
  supported.reserve(families.size());
  for (const auto& [name, describe] : families) supported.emplace_back(name);
  config.allow_only("model_type", supported);
  config.allow_only("quantization_config", {});
  config.allow_only("is_causal", {true});
  for (const char* key : {"per_layer_config", "configuration_files"}) {
    if (config.has(key)) config.allow_only(key, {});
  }

  Architecture model = families.at(config.text("model_type"))(config);
  model.initializer_range = config.positive("initializer_range", 0.02);
  return model;
}

}  // namespace troupe
