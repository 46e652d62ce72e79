#include "pipelines/config/lora_keys.h"

#include <fmt/format.h>

#include "engines/hub/adapter_source.h"
#include "engines/model/families/families.h"
#include "engines/weights/adapter_config.h"
#include "pipelines/config/key_table.h"

namespace troupe {

using namespace field;  // NOLINT(google-build-using-namespace): the table reads best without the prefix.

void add_lora_keys(KeyTable& table, LoraSettings& lora) {
  table.add("lora.rank", whole(lora.rank, 0, max_count),
            "Trains an adapter of this rank, for policy and critic, and makes 2.0e-5 their default lr; 0 trains every "
            "weight.");
  table.add("lora.alpha", or_else("auto", lora.alpha, [](double& alpha) { return number(alpha, positive); }),
            "The adapter is scaled by alpha / rank; auto is 32, or that of the adapter in model.path.");
  table.add("lora.targets", texts(lora.targets),
            "attention, mlp, unembedding, or layers such as q_proj; [] is the first two, or those of the adapter in "
            "model.path.");
}

void derive_lora_rates(Config& config) {
  constexpr double rate = 2.0e-5;
  if (config.lora.rank == 0) return;
  if (!config.places.contains("policy.lr")) config.rl.policy.optimizer.lr = rate;
  if (!config.places.contains("critic.lr")) config.rl.critic.optimizer.lr = rate;
}

std::optional<std::string> why_lora_key_unused(const std::string& key, const Config& config) {
  if (key == "model.lora.rank" || config.lora.rank > 0) return std::nullopt;
  return "model.lora.rank is 0";
}

void check_lora_keys(const Config& config, const ModelSource& model, Head head, Diagnostics& diagnostics) {
  if (diagnostics.refused("model.lora")) return;
  try {
    plan_adapter(model, ModelLayout(read_architecture(model), head), config.lora);
  } catch (const LoraSettingError& error) {
    const std::string key = "model.lora." + error.setting();
    diagnostics.refuse(config.place(key), key, error.problem());
    return;
  }
  if (head == Head::policy && has_adapter(model) && !config.places.contains("model.lora.rank")) {
    diagnostics.warn(
        config.place("model.path"), "model.path",
        fmt::format("is an adapter, which is merged so that every weight trains; model.lora.rank: {} goes on "
                    "with the adapter, and 0 says that this is meant",
                    read_adapter_config(model).rank));
  }
}

}  // namespace troupe
