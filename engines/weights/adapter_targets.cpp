#include "engines/weights/adapter_targets.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "engines/hub/adapter_source.h"
#include "engines/model/config_reader.h"
#include "engines/support/error.h"
#include "engines/text/unicode/regex.h"
#include "engines/weights/adapter_config.h"

namespace troupe {
namespace {

/// The rules by which peft chooses the modules to adapt.
class PeftTargets {
 public:
  explicit PeftTargets(const ConfigReader& config) : config_(config) {
    const std::vector<std::string> parameters = texts("target_parameters");
    const auto is_stack = [](const std::string& name) {
      return is_expert_stack(name) || is_expert_stack("experts." + name);
    };
    const auto names_stack = [&](const char* stack) {
      return std::ranges::any_of(parameters, [&](const std::string& name) { return name.ends_with(stack); });
    };
    if (!std::ranges::all_of(parameters, is_stack) || names_stack("gate_up_proj") != names_stack("down_proj")) {
      config.refuse("target_parameters",
                    "must be the experts' gate_up_proj and down_proj together; merge the adapter in peft, and use the "
                    "merged model");
    }
  }

  /// The key that leaves `module` out, if any does.
  [[nodiscard]] std::optional<std::string> left_out_by(const std::string& module) const {
    if (is_expert_stack(module)) {
      return names("target_parameters", module) ? std::nullopt : std::optional<std::string>("target_parameters");
    }
    if (names("exclude_modules", module)) return "exclude_modules";
    for (const std::string& saved : texts("modules_to_save")) {
      if (search("modules_to_save", R"((^|\.))" + saved + R"(($|\.))", module)) return "modules_to_save";
    }
    if (!targets(module)) return "target_modules";
    const std::vector<std::string> listed = texts("target_modules");
    const bool by_ending = !is_text("target_modules") && std::ranges::find(listed, module) == listed.end();
    if (by_ending && !in_chosen_layer(module)) return "layers_to_transform";
    return std::nullopt;
  }

 private:
  [[nodiscard]] bool is_text(const std::string& key) const {
    return config_.find(key) != nullptr && config_.find(key)->is_string();
  }

  /// The strings of a list, or a single string.
  [[nodiscard]] std::vector<std::string> texts(const std::string& key) const {
    std::vector<std::string> found;
    if (config_.find(key) == nullptr) return found;
    for (const nlohmann::json& item : *config_.find(key)) {
      if (!item.is_string()) config_.refuse(key, "must be a string or a list of strings");
      found.push_back(item.get<std::string>());
    }
    return found;
  }

  [[nodiscard]] std::optional<RegexMatch> search(const std::string& key, const std::string& pattern,
                                                 const std::string& module) const {
    try {
      return Regex(pattern).search(module);
    } catch (const InputError& error) {
      config_.refuse(key, error.what());
    }
  }

  /// A single string is a regex for the whole name, and a list holds suffixes.
  [[nodiscard]] bool names(const std::string& key, const std::string& module) const {
    if (is_text(key)) return search(key, "^(?:" + config_.text(key) + ")$", module).has_value();
    return std::ranges::any_of(texts(key), [&](const std::string& end) { return ("." + module).ends_with("." + end); });
  }

  [[nodiscard]] bool targets(const std::string& module) const {
    if (config_.find("target_modules") == nullptr) {
      return module.ends_with(".q_proj") || module.ends_with(".v_proj") || module.ends_with(".c_attn");
    }
    if (*config_.find("target_modules") == "all-linear") return module != policy_head_name;
    return names("target_modules", module);
  }

  [[nodiscard]] bool in_chosen_layer(const std::string& module) const {
    if (!config_.has("layers_to_transform")) return true;
    std::vector<std::string> lists = texts("layers_pattern");
    if (lists.empty() || lists.front().empty()) lists = {"[^.]*"};
    const nlohmann::json& layers = *config_.find("layers_to_transform");
    for (const std::string& list : lists) {
      const auto match = search("layers_pattern", R"((?:^|\.))" + list + R"(\.(\d+)\.)", module);
      if (!match || !match->groups.back()) continue;
      const int layer = std::stoi(std::string(*match->groups.back()));
      return std::ranges::any_of(layers, [layer](const nlohmann::json& one) { return one == layer; });
    }
    return false;
  }

  const ConfigReader& config_;
};

}  // namespace

void check_target_parameters(const ModelSource& source) {
  const ConfigReader config = open_adapter_config(source);
  const PeftTargets checked(config);
}

void check_adapter_targets(const ModelSource& source, const ModelLayout& model, const Projections& stored,
                           const StoredForm& form) {
  const ConfigReader config = open_adapter_config(source);
  const PeftTargets targets(config);
  const nlohmann::json* const start = config.find("init_lora_weights");
  const bool starts_random = start != nullptr && *start == nlohmann::json(false);
  Projections adaptable = select_projections(model, {});
  if (model.head_kind == Head::policy) adaptable.insert(policy_head_name);
  for (const std::string& module : adaptable) {
    const std::optional<std::string> key = targets.left_out_by(form.stored_name(module));
    if (key && stored.contains(module)) {
      config.refuse(*key, "leaves out " + module + ", so peft would ignore its matrices in " + adapter_weights_file +
                              "; include it, or save the adapter again in peft");
    }
    if (!key && !stored.contains(module) && starts_random) {
      config.refuse("target_modules", "includes " + module + ", whose matrices " + adapter_weights_file +
                                          " lacks, so peft would draw random ones; leave it out");
    }
  }
}

}  // namespace troupe
