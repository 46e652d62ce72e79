#include "engines/model/families/dense_model.h"

#include <algorithm>
#include <string_view>

namespace troupe::family {

Layer DenseModel::layer(Index index) const {
  AttentionSettings own = attention;
  if (!windows.empty()) own.window = windows[index];
  Layer made = norm_names;
  made.mixer.block = make_attention(std::move(own));
  made.feed_forward.block = make_mlp(mlp);
  return made;
}

Architecture DenseModel::build() const {
  Architecture built = model;
  for (Index index = 0; index < layer_count; ++index) built.layers.push_back(layer(index));
  return built;
}

DenseModel llama_sizes(const ConfigReader& config, const Defaults& defaults) {
  // transformers takes a default only where these are absent.
  for (const char* key : {"rope_theta", "rope_parameters/rope_theta", "rms_norm_eps"}) {
    const bool given_elsewhere = std::string_view(key) == "rope_theta" && config.has("rope_parameters/rope_theta");
    if (config.is_null(key) && !given_elsewhere) config.refuse(key, "must be a positive number");
  }
  const Index hidden_size = config.size("hidden_size");
  const Index heads = config.size("num_attention_heads");
  const HeadShape shape{
      .heads = heads,
      .kv_heads = config.size("num_key_value_heads", defaults.kv_heads > 0 ? defaults.kv_heads : heads),
      .head_dim = config.size("head_dim", defaults.head_dim > 0 ? defaults.head_dim : hidden_size / heads)};
  if (heads % shape.kv_heads != 0) config.refuse("num_key_value_heads", "must divide num_attention_heads");
  if (shape.head_dim == 0 || shape.head_dim % 2 != 0) config.refuse("head_dim", "must be even, to be rotated");
  return {.model = {.vocabulary = config.size("vocab_size"),
                    .context = config.size("max_position_embeddings", defaults.context),
                    .hidden_size = hidden_size,
                    .norm = {.eps = config.positive("rms_norm_eps", defaults.norm_eps)},
                    .tied_head = config.flag("tie_word_embeddings", defaults.tied_head)},
          .layer_count = read_layer_count(config, "num_hidden_layers"),
          .attention = {.hidden_size = hidden_size, .heads = shape},
          .mlp = {.hidden_size = hidden_size,
                  .intermediate_size = config.size("intermediate_size", defaults.intermediate_size)}};
}

DenseModel llama_like(const ConfigReader& config, const Defaults& defaults) {
  config.allow_only("hidden_act", {"silu", "swish"});
  DenseModel dense = llama_sizes(config, defaults);
  Rope rope = read_rope(config, single_rope_keys(config, defaults.rope_theta), dense.attention.heads.head_dim,
                        dense.model.context, defaults.partial_rotary_factor);
  rope.interleaved = defaults.interleaved_rope;
  dense.model.context = std::max(dense.model.context, rope.stretched_context);
  dense.attention.rope = std::make_shared<Rope>(std::move(rope));
  return dense;
}

Architecture build_with_two_ropes(const ConfigReader& config, DenseModel dense, RopeKeys sliding, RopeKeys full) {
  for (const char* key : {"rope_parameters/rope_type", "rope_parameters/rope_theta"}) config.forbid(key);
  if (config.has("rope_parameters")) config.forbid("rope_scaling");
  sliding.section = "rope_parameters/sliding_attention/";
  full.section = config.has("rope_scaling") ? "rope_scaling/" : "rope_parameters/full_attention/";
  const auto read = [&](const RopeKeys& keys) {
    return std::make_shared<const Rope>(read_rope(config, keys, dense.attention.heads.head_dim, dense.model.context));
  };
  const auto local = read(sliding);
  const auto global = read(full);
  Architecture model = dense.model;
  model.context = std::max(model.context, global->stretched_context);
  for (Index layer = 0; layer < dense.layer_count; ++layer) {
    dense.attention.rope = dense.windows[layer] > 0 ? local : global;
    model.layers.push_back(dense.layer(layer));
  }
  return model;
}

Index read_layer_count(const ConfigReader& config, const std::string& key) {
  constexpr Index most = 4096;
  if (config.size(key) > most) config.refuse(key, "must be at most " + std::to_string(most));
  return config.size(key);
}

std::vector<Index> sliding_windows(const ConfigReader& config, Index layers,
                                   const std::function<bool(Index)>& slides_by_default) {
  if (config.is_null("sliding_window")) return {};
  const Index window = config.size("sliding_window", 4096);
  std::vector<Index> windows;
  for (Index layer = 0; layer < layers; ++layer) {
    const std::string key = "layer_types/" + std::to_string(layer);
    config.allow_only(key, {"full_attention", "sliding_attention"});
    const bool slides = config.has("layer_types") ? config.text(key) == "sliding_attention" : slides_by_default(layer);
    windows.push_back(slides ? window : 0);
  }
  return windows;
}

std::vector<Index> qwen_windows(const ConfigReader& config, Index layers) {
  if (!config.flag("use_sliding_window", false)) return {};
  const Index first = config.count("max_window_layers", 28);
  return sliding_windows(config, layers, [first](Index layer) { return layer >= first; });
}

}  // namespace troupe::family
