#include "engines/hub/adapter_source.h"

#include <nlohmann/json.hpp>

#include "engines/support/error.h"

namespace troupe {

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
    return std::filesystem::is_directory(source.name) ? std::filesystem::absolute(source.name).string() : source.name;
  }
  const std::string place = source.name + "/" + adapter_config_file;
  const auto config = nlohmann::json::parse(source.files.at(adapter_config_file), nullptr, /*allow_exceptions=*/false);
  if (!config.is_object()) throw InputError(place + ": is not a JSON object; mend it or save the adapter again");
  const auto name = config.find("base_model_name_or_path");
  if (name == config.end() || !name->is_string() || name->get<std::string>().empty()) {
    throw InputError(place + ": base_model_name_or_path: is not set; give the base model's folder or hub name");
  }
  return name->get<std::string>();
}

ModelSource on_base(ModelSource adapter, ModelSource base) {
  const bool own_tokenizer = adapter.files.contains("tokenizer.json");
  adapter.files.erase("config.json");  // Only the base's describes the base's weights.
  for (auto& [name, content] : base.files) {
    const bool of_model = name == "config.json" || name == "generation_config.json";
    if (of_model || !own_tokenizer) adapter.files.try_emplace(name, std::move(content));
  }
  adapter.random_weights = base.random_weights;
  if (base.weight_files.empty() && !base.random_weights) adapter.weight_files.clear();
  adapter.weight_files.insert(adapter.weight_files.begin(), base.weight_files.begin(), base.weight_files.end());
  return adapter;
}

}  // namespace troupe
