#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

Architecture qwen2(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 32768});
  dense.windows = qwen_windows(config, dense.layer_count);
  dense.attention.qkv_bias = true;
  return dense.build();
}

}  // namespace troupe::family
