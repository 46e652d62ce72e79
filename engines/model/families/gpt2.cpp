#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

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
  const DenseModel dense{.model = {.names = {.base = "transformer.",
                                             .tokens = "wte",
                                             .positions = "wpe",
                                             .layers = "h.",
                                             .final_norm = "ln_f",
                                             .buffers = {".attn.bias", ".attn.masked_bias"}},
                                   .vocabulary = config.size("vocab_size"),
                                   .context = config.size(either("max_position_embeddings", "n_positions"), 1024),
                                   .hidden_size = hidden_size,
                                   .norm = {.eps = config.positive("layer_norm_epsilon", 1e-5), .layer_norm = true},
                                   .tied_head = config.flag("tie_word_embeddings", true),
                                   .stored_transposed = true},
                         .layer_count = read_layer_count(config, either("num_hidden_layers", "n_layer")),
                         .attention = {.hidden_size = hidden_size,
                                       .heads = {.heads = heads, .kv_heads = heads, .head_dim = hidden_size / heads},
                                       .qkv_bias = true,
                                       .output_bias = true,
                                       .qkv_names = {"attn.c_attn"},
                                       .output_name = "attn.c_proj"},
                         .mlp = {.hidden_size = hidden_size,
                                 .intermediate_size = config.size("n_inner", 4 * hidden_size),
                                 .activation = Activation::gelu_tanh,
                                 .bias = true,
                                 .input_names = {"mlp.c_fc"},
                                 .output_name = "mlp.c_proj"},
                         .norm_names = {.mixer = {.norm = "ln_1"}, .feed_forward = {.norm = "ln_2"}}};
  return dense.build();
}

}  // namespace troupe::family
