#include "engines/weights/adapter_config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "engines/hub/adapter_source.h"
#include "engines/model/config_reader.h"
#include "engines/weights/adapter_file.h"
#include "engines/weights/model_files.h"

namespace troupe {
namespace {

Projections select_targets(const ModelLayout& model, const LoraSettings& lora) try {
  return select_projections(model, lora.targets);
} catch (const InputError& error) {
  throw LoraSettingError("targets", error.what());
}

/// A run continues the adapter that comes with its model, so that its export still fits the same base.
std::shared_ptr<const AdapterLayout> continued_adapter(const ModelSource& source, const ModelLayout& model,
                                                       const LoraSettings& lora) {
  const auto refuse = [&](const char* setting, const auto& value) {
    throw LoraSettingError(setting, fmt::format("the adapter in {} has {}; give that, or start from the merged model",
                                                source.name, value));
  };
  const AdapterConfig config = read_adapter_config(source);
  if (lora.rank != config.rank) refuse("rank", config.rank);
  if (lora.alpha && *lora.alpha != config.alpha) refuse("alpha", config.alpha);
  if (!adapter_weights(source)) {
    return std::make_shared<AdapterLayout>(model, select_targets(model, lora), config.rank, config.alpha);
  }
  std::shared_ptr<const AdapterLayout> stored = AdapterFile(source, model).layout();
  if (!lora.targets.empty() && select_targets(model, lora) != stored->projections) {
    refuse("targets", fmt::format("[{}]", fmt::join(targets_for(model, stored->projections), ", ")));
  }
  return stored;
}

}  // namespace

ConfigReader open_adapter_config(const ModelSource& source) {
  return {source.name + "/" + adapter_config_file, source.files.at(adapter_config_file)};
}

AdapterConfig read_adapter_config(const ModelSource& source) {
  const ConfigReader config = open_adapter_config(source);
  config.allow_only("peft_type", {"LORA"});
  config.allow_only("bias", {"none"});
  // The other ways to initialise an adapter also change its base.
  config.allow_only("init_lora_weights", {true, false, "gaussian", "eva", "orthogonal"});
  for (const char* key : {"use_dora", "use_qalora", "lora_bias"}) config.allow_only(key, {false});
  for (const char* key :
       {"rank_pattern", "alpha_pattern", "layer_replication", "alora_invocation_tokens", "trainable_token_indices",
        "use_bdlora", "arrow_config", "kasa_config", "monteclora_config"}) {
    if (config.has(key)) config.refuse(key, "is not supported; merge the adapter in peft, and use the merged model");
  }
  const Index rank = config.size("r", 8);
  const double alpha = config.positive("lora_alpha", 8);
  return {.rank = rank, .alpha = config.flag("use_rslora", false) ? alpha * std::sqrt(rank) : alpha};
}

std::uint64_t base_seed(const ModelSource& source, std::uint64_t seed) {
  if (!source.random_weights || !has_adapter(source)) return seed;
  const ConfigReader config = open_adapter_config(source);
  const std::string revision = config.text("revision");
  const char* const end = revision.data() + revision.size();
  if (const auto [stop, error] = std::from_chars(revision.data(), end, seed); stop != end || error != std::errc()) {
    config.refuse("revision", "must be the seed of the built-in base model");
  }
  return seed;
}

double lora_alpha(const ModelSource& source, const LoraSettings& lora) {
  return lora.alpha.value_or(has_adapter(source) ? read_adapter_config(source).alpha : default_lora_alpha);
}

std::shared_ptr<const AdapterLayout> plan_adapter(const ModelSource& source, const ModelLayout& model,
                                                  const LoraSettings& lora) {
  if (lora.rank == 0) {
    const bool unties = model.head == model.tokens && adapter_weights(source) &&
                        AdapterFile(source, model).layout()->projections.contains(policy_head_name);
    if (!unties) return nullptr;
    throw LoraSettingError("rank",
                           fmt::format("the adapter in {} changes a head that is tied to the embedding; give {} to go "
                                       "on with it, or start from the merged model",
                                       source.name, read_adapter_config(source).rank));
  }
  if (has_adapter(source)) return continued_adapter(source, model, lora);
  Index most = 0;
  for (const ParameterSpec& spec : model.architecture.layers.back().feed_forward.block->parameters())
    most = std::max(most, spec.inputs);
  if (lora.rank < 0 || lora.rank > most) {
    throw LoraSettingError("rank", fmt::format("give 0 to {}, the width of the model's widest layer", most));
  }
  const double alpha = lora_alpha(source, lora);
  if (!std::isfinite(alpha) || alpha <= 0) throw LoraSettingError("alpha", "give a number above 0");
  return std::make_shared<AdapterLayout>(model, select_targets(model, lora), lora.rank, alpha);
}

ModuleNames saved_adapter_names(const ModelSource& source, const ModelLayout& model, std::string_view prefix) {
  const ModuleNames& names = model.architecture.names;
  // A family with a nested head already has the whole model's module names.
  if (model.head_kind == Head::value || !names.nested_head.empty() || !has_text_config(source) ||
      names.nested_base.empty())
    return {};
  return {.base = std::string(prefix) + names.base, .nested_base = std::string(prefix) + names.nested_base};
}

std::map<std::string, std::string> adapter_texts(const ModelSource& source, const ModelLayout& model,
                                                 const AdapterLayout& adapter, std::uint64_t seed) {
  nlohmann::ordered_json config;
  config["peft_type"] = "LORA";
  config["task_type"] = adapter.value_head ? "TOKEN_CLS" : "CAUSAL_LM";
  config["base_model_name_or_path"] = base_name(source);
  const std::string revision = source.random_weights ? std::to_string(base_seed(source, seed)) : base_revision(source);
  if (!revision.empty()) config["revision"] = revision;
  config["r"] = adapter.rank;
  // Some readers insist on an integer.
  const bool whole = adapter.alpha == std::floor(adapter.alpha) && adapter.alpha < 1e9;
  config["lora_alpha"] = adapter.alpha;
  if (whole) config["lora_alpha"] = static_cast<Index>(adapter.alpha);
  config["lora_dropout"] = 0.0;
  config["target_modules"] = nlohmann::ordered_json::array();
  const StoredForm form = StoredForm::nested(saved_adapter_names(source, model, ""));
  std::vector<std::string> targets = targets_for(model, adapter.projections);
  // Given the text model's class, peft then finds no target and says so. With short names it would ignore the matrices.
  if (!form.base.empty()) targets.assign(adapter.projections.begin(), adapter.projections.end());
  for (const std::string& target : targets) {
    config[is_expert_stack(target) ? "target_parameters" : "target_modules"].push_back(form.stored_name(target));
  }
  // Its layers have the same names as the text model's.
  if (!model.architecture.names.nested_head.empty()) config["exclude_modules"] = ".*vision_tower.*";
  if (adapter.value_head) config["modules_to_save"] = {value_head_name};
  config["fan_in_fan_out"] = model.architecture.stored_transposed;
  config["bias"] = "none";
  config["inference_mode"] = true;

  std::map<std::string, std::string> texts = files_to_save(source);
  texts.erase("config.json");  // With it, loaders would look for the base's weights in the same folder.
  texts[adapter_config_file] = config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  return texts;
}

}  // namespace troupe
