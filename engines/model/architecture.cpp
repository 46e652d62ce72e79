#include "engines/model/architecture.h"

#include <map>

#include "engines/model/config_reader.h"
#include "engines/support/error.h"

// Each family's defaults are those of its config class in transformers.
namespace troupe {
namespace {

/// transformers 4 keeps the base at the top and any scaling in rope_scaling; 5 keeps both in rope_parameters.
double rope_theta(const ConfigReader& config) {
  config.allow_only("partial_rotary_factor", {1});
  double theta = config.positive("rope_theta", 10000);
  for (const std::string section : {"rope_parameters/", "rope_scaling/"}) {
    config.allow_only(section + "rope_type", {"default"});
    config.allow_only(section + "type", {"default"});
    config.allow_only(section + "factor", {1});
    config.allow_only(section + "partial_rotary_factor", {1});
    theta = config.positive(section + "rope_theta", theta);
  }
  return theta;
}

Architecture llama_like(const ConfigReader& config, Index default_context) {
  config.allow_only("hidden_act", {"silu", "swish"});
  const Index width = config.size("hidden_size");
  const Index heads = config.size("num_attention_heads");
  const HeadShape attention{.heads = heads,
                            .kv_heads = config.size("num_key_value_heads", heads),
                            .head_dim = config.size("head_dim", width / heads)};
  if (heads % attention.kv_heads != 0) config.refuse("num_key_value_heads", "must divide num_attention_heads");
  if (attention.head_dim == 0 || attention.head_dim % 2 != 0) config.refuse("head_dim", "must be even, to be rotated");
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
          .context = config.size("max_position_embeddings", default_context),
          .layers = config.size("num_hidden_layers"),
          .width = width,
          .mlp_width = config.size("intermediate_size"),
          .attention = attention,
          .norm_eps = config.positive("rms_norm_eps", 1e-6),
          .rope_theta = rope_theta(config),
          .tied_head = config.flag("tie_word_embeddings", false)};
}

Architecture llama(const ConfigReader& config) {
  Architecture model = llama_like(config, 2048);
  model.qkv_bias = model.attention_out_bias = config.flag("attention_bias", false);
  model.mlp_bias = config.flag("mlp_bias", false);
  return model;
}

Architecture qwen2(const ConfigReader& config) {
  config.allow_only("use_sliding_window", {false});
  Architecture model = llama_like(config, 32768);
  model.qkv_bias = true;
  return model;
}

Architecture gpt2(const ConfigReader& config) {
  config.allow_only("activation_function", {"gelu_new", "gelu_pytorch_tanh"});
  config.allow_only("scale_attn_weights", {true});
  config.allow_only("scale_attn_by_inverse_layer_idx", {false});
  config.allow_only("add_cross_attention", {false});
  const Index width = config.size("n_embd");
  const Index heads = config.size("n_head");
  if (width % heads != 0) config.refuse("n_head", "must divide n_embd");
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
          .context = config.size("n_positions", 1024),
          .layers = config.size("n_layer"),
          .width = width,
          .mlp_width = config.size("n_inner", 4 * width),
          .attention = {.heads = heads, .kv_heads = heads, .head_dim = width / heads},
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
      {"gpt2", gpt2}, {"llama", llama}, {"qwen2", qwen2}};

  const auto file = source.files.find("config.json");
  if (file == source.files.end()) throw InputError(source.name + ": has no config.json; name a Hugging Face model");
  const ConfigReader config(source.name + "/config.json", file->second);
  std::vector<nlohmann::json> supported;
  supported.reserve(families.size());
  for (const auto& [name, describe] : families) supported.emplace_back(name);
  config.allow_only("model_type", supported);
  config.allow_only("quantization_config", {});

  Architecture model = families.at(config.text("model_type"))(config);
  model.initializer_range = config.positive("initializer_range", 0.02);
  return model;
}

}  // namespace troupe
