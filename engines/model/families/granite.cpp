#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

Architecture granite(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 2048});
  dense.attention.qkv_bias = dense.attention.output_bias = config.flag("attention_bias", false);
  dense.mlp.bias = config.flag("mlp_bias", false);
  dense.attention.heads.softmax_scale = config.positive("attention_multiplier", 1);
  dense.model.embedding_scale = config.positive("embedding_multiplier", 1);
  dense.model.branch_scale = config.positive("residual_multiplier", 1);
  dense.model.logit_scale = 1 / config.positive("logits_scaling", 1);
  return dense.build();
}

}  // namespace troupe::family
