#include "engines/model/families/mixture.h"

namespace troupe::family {

ExpertSettings read_experts(const ConfigReader& config, ExpertSettings defaults) {
  ExpertSettings settings = defaults;
  const std::string count_key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  settings.experts = config.size(count_key, defaults.experts);
  settings.width = config.size("moe_intermediate_size", defaults.width);
  settings.experts_per_token = config.size("num_experts_per_tok", defaults.experts_per_token);
  constexpr Index most = 1 << 14;
  if (settings.experts > most) config.refuse(count_key, "must be at most " + std::to_string(most));
  if (settings.experts_per_token > settings.experts) {
    config.refuse("num_experts_per_tok", "must be at most " + count_key);
  }
  return settings;
}

void give_experts(Architecture& model, Index layer, ExpertSettings settings) {
  settings.hidden_size = model.hidden_size;
  settings.layer = model.routing.layers++;
  model.routing.experts = settings.experts;
  model.routing.experts_per_token = settings.experts_per_token;
  model.layers[layer].feed_forward.block = make_experts(settings);
}

}  // namespace troupe::family
