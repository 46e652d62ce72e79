#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {
namespace {

constexpr Defaults olmo_defaults{.context = 2048, .norm_eps = 1e-5};

/// OLMo normalises each block's output, and not its input.
DenseModel with_olmo_norms(const ConfigReader& config, DenseModel dense) {
  dense.attention.norms_all_heads = true;
  dense.attention.qkv_bias = dense.attention.output_bias = config.flag("attention_bias", false);
  dense.norm_names = {.mixer = {.output_norm = "post_attention_layernorm"},
                      .feed_forward = {.output_norm = "post_feedforward_layernorm"}};
  return dense;
}

}  // namespace

Architecture olmo2(const ConfigReader& config) {
  return with_olmo_norms(config, llama_like(config, olmo_defaults)).build();
}

Architecture olmo3(const ConfigReader& config) {
  constexpr double theta = 5e5;
  config.allow_only("hidden_act", {"silu", "swish"});
  if (config.is_null("sliding_window")) config.refuse("sliding_window", "must be a positive number");
  // From such a config, transformers 5 takes the base only for full attention, and transformers 4 for every layer.
  if (!config.has("rope_parameters")) config.allow_only("rope_theta", {theta});
  DenseModel dense = with_olmo_norms(config, llama_sizes(config, olmo_defaults));
  dense.windows = sliding_windows(config, dense.layer_count, [](Index layer) { return (layer + 1) % 4 != 0; });
  return build_with_two_ropes(config, dense, {.default_theta = theta}, {.default_theta = theta});
}

}  // namespace troupe::family
