#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

Architecture ministral3(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 262144, .head_dim = 128, .kv_heads = 8, .norm_eps = 1e-5});
  const std::string rope = single_rope_keys(config, 0).section;
  if (!config.has(rope + "llama_4_scaling_beta")) config.refuse(rope + "llama_4_scaling_beta", "must be given");
  if (*config.find(rope + "llama_4_scaling_beta") != 0) {
    dense.attention.late_gain = config.positive(rope + "llama_4_scaling_beta");
    dense.attention.late_period = config.size(rope + "original_max_position_embeddings");
  }
  if (config.has("sliding_window")) dense.windows.assign(dense.layer_count, config.size("sliding_window"));
  return dense.build();
}

/// Ministral 3 as it is published, with a vision tower. transformers calls its modules otherwise than its files do.
Architecture mistral3(const ConfigReader& config) {
  const ConfigReader text = config.section("text_config");
  if (text.text("model_type", "mistral") != "ministral3") text.refuse("model_type", "must be ministral3");
  refuse_other_mathematics(text);
  Architecture model = ministral3(text);
  model.tied_head = config.flag("tie_word_embeddings", text.flag("tie_word_embeddings", true));
  model.names.base = "model.language_model.";
  model.names.nested_base = "language_model.model.";
  model.names.nested_head = "language_model.lm_head";
  model.names.carried = {"vision_tower.", "multi_modal_projector.", "model.vision_tower.",
                         "model.multi_modal_projector."};
  return model;
}

}  // namespace troupe::family
