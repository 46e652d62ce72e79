#include "engines/model/families/dense_model.h"
#include "engines/model/families/families.h"

namespace troupe::family {

Architecture mistral(const ConfigReader& config) {
  DenseModel dense = llama_like(config, {.context = 131072});
  dense.windows = sliding_windows(config, dense.layer_count, [](Index) { return true; });
  return dense.build();
}

}  // namespace troupe::family
