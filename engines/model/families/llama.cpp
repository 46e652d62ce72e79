#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

Architecture llama(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 2048});
  dense.attention.qkv_bias = dense.attention.output_bias = config.flag("attention_bias", false);
  dense.mlp.bias = config.flag("mlp_bias", false);
  return dense.build();
}

}  // namespace troupe::family
