#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

Architecture smollm3(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 32768, .kv_heads = 4, .rope_theta = 2e6, .tied_head = true});
  dense.attention.qkv_bias = dense.attention.output_bias = config.flag("attention_bias", false);
  dense.mlp.bias = config.flag("mlp_bias", false);

  // Despite its name, `no_rope_layers` has a 1 for each layer that has RoPE.
  const auto has_rope = [&](Index layer) {
    if (!config.has("no_rope_layers")) return (layer + 1) % config.size("no_rope_layer_interval", 4) != 0;
    const std::string key = "no_rope_layers/" + std::to_string(layer);
    if (!config.has(key)) config.refuse("no_rope_layers", "must have an entry for each layer");
    return config.count(key, 1) != 0;
  };
  // transformers masks a sliding layer even without `use_sliding_window`.
  if (config.has("sliding_window")) {
    const bool slides = config.flag("use_sliding_window", false);
    dense.windows = sliding_windows(config, dense.layer_count, [&](Index layer) { return slides && !has_rope(layer); });
  }
  const std::shared_ptr<const Rope> rope = dense.attention.rope;
  Architecture model = dense.model;
  for (Index layer = 0; layer < dense.layer_count; ++layer) {
    dense.attention.rope = has_rope(layer) ? rope : nullptr;
    model.layers.push_back(dense.layer(layer));
  }
  return model;
}

}  // namespace troupe::family
