#include "engines/hub/adapter_source.h"

#include <nlohmann/json.hpp>

#include "engines/hub/companions.h"
#include "engines/support/error.h"

namespace troupe {
namespace {

/// Empty if the adapter's config has no text under `key`.
std::string adapter_text(const ModelSource& source, const char* key) {
  const auto config = nlohmann::json::parse(source.files.at(adapter_config_file), nullptr, /*allow_exceptions=*/false);
  if (!config.is_object()) {
    throw InputError(source.name + "/" + adapter_config_file +
                     ": is not a JSON object; mend it or save the adapter again");
  }
  const auto found = config.find(key);
  return found != config.end() && found->is_string() ? found->get<std::string>() : "";
}

}  // namespace

bool has_adapter(const ModelSource& source) {
  return source.files.contains(adapter_config_file);
}

std::optional<std::filesystem::path> adapter_weights(const ModelSource& source) {
  if (!has_adapter(source) || source.weight_files.empty()) return std::nullopt;
  return source.weight_files.back();
}

std::vector<std::filesystem::path> base_weights(const ModelSource& source) {
  return {source.weight_files.begin(), source.weight_files.end() - (adapter_weights(source) ? 1 : 0)};
}

std::string base_name(const ModelSource& source) {
  if (!has_adapter(source)) {
    if (!source.commit.empty()) return source.name.substr(0, source.name.find('@'));
    return std::filesystem::is_directory(source.name) ? std::filesystem::absolute(source.name).string() : source.name;
  }
  const std::string name = adapter_text(source, "base_model_name_or_path");
  if (name.empty()) {
    throw InputError(source.name + "/" + adapter_config_file +
                     ": base_model_name_or_path: is not set; give the base model's folder or hub name");
  }
  return name.substr(0, source.base_commit.empty() ? name.size() : name.find('@'));
}

std::string base_revision(const ModelSource& source) {
  if (!has_adapter(source)) return source.commit;
  return source.base_commit.empty() ? adapter_text(source, "revision") : source.base_commit;
}

ModelSource on_base(ModelSource adapter, ModelSource base) {
  const bool own_tokenizer = adapter.files.contains("tokenizer.json");
  adapter.files.erase("config.json");  // Only the base's config describes the base's weights.
  for (auto& [name, content] : base.files) {
    const bool of_model = name == "config.json" || name == "generation_config.json";
    if (of_model || !own_tokenizer) adapter.files.try_emplace(name, std::move(content));
  }
  for (auto& [name, content] : base.companions) {
    if (!own_tokenizer || !is_tokenizer_companion(name)) adapter.companions.try_emplace(name, std::move(content));
  }
  adapter.base_commit = base.commit;
  adapter.random_weights = base.random_weights;
  if (base.weight_files.empty() && !base.random_weights) adapter.weight_files.clear();
  adapter.weight_files.insert(adapter.weight_files.begin(), base.weight_files.begin(), base.weight_files.end());
  return adapter;
}

}  // namespace troupe
