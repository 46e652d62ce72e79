#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

Architecture qwen3(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 32768, .head_dim = 128});
  dense.windows = qwen_windows(config, dense.layer_count);
  dense.attention.qk_norm = true;
  dense.attention.qkv_bias = dense.attention.output_bias = config.flag("attention_bias", false);
  return dense.build();
}

}  // namespace troupe::family
