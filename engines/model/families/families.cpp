#include "engines/model/families/families.h"

#include <map>

#include "engines/model/config_reader.h"
#include "engines/support/error.h"

namespace troupe {

void family::refuse_other_mathematics(const ConfigReader& config) {
  config.forbid("quantization_config");
  config.allow_only("is_causal", {true});
  for (const char* key : {"per_layer_config", "configuration_files"}) {
    if (config.has(key)) config.forbid(key);
  }
}

Architecture read_architecture(const ModelSource& source) {
  static const std::map<std::string, Architecture (*)(const ConfigReader&)> families{
      {"gemma3_text", family::gemma3},
      {"glm", family::glm},
      {"glm4", family::glm4},
      {"gpt2", family::gpt2},
      {"granite", family::granite},
      {"granitemoehybrid", family::granite4},
      {"llama", family::llama},
      {"ministral", family::mistral},
      {"ministral3", family::ministral3},
      {"mistral", family::mistral},
      {"mistral3", family::mistral3},
      {"olmo2", family::olmo2},
      {"olmo3", family::olmo3},
      {"phi3", family::phi3},
      {"qwen2", family::qwen2},
      {"qwen3", family::qwen3},
      {"qwen3_5", family::qwen3_5},
      {"qwen3_5_text", family::qwen3_5},
      {"qwen3_5_moe", family::qwen3_5_moe},
      {"qwen3_5_moe_text", family::qwen3_5_moe},
      {"qwen3_moe", family::qwen3_moe},
      {"smollm3", family::smollm3}};

  const auto file = source.files.find("config.json");
  if (file == source.files.end()) throw InputError(source.name + ": has no config.json; name a Hugging Face model");
  const ConfigReader config(source.name + "/config.json", file->second);
  std::vector<nlohmann::json> supported;
  supported.reserve(families.size());
  for (const auto& [name, describe] : families) supported.emplace_back(name);
  config.allow_only("model_type", supported);
  family::refuse_other_mathematics(config);

  Architecture model = families.at(config.text("model_type"))(config);
  model.initializer_range = config.positive("initializer_range", 0.02);
  for (const char* key : {"dtype", "torch_dtype", "text_config/dtype"}) {
    const nlohmann::json* const type = config.find(key);
    if (type != nullptr && (*type == "bfloat16" || *type == "float16"))
      model.stored_in_16_bits = !source.random_weights;
  }
  return model;
}

}  // namespace troupe
