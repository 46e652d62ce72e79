#pragma once

#include "engines/hub/model_source.h"
#include "engines/model/architecture.h"

namespace troupe {

class ConfigReader;

/// Reads config.json. Whatever would change the mathematics and is not supported throws InputError.
Architecture read_architecture(const ModelSource& source);

/// Each family has its own file. A family's defaults are those of its config class in transformers.
namespace family {
Architecture gemma3(const ConfigReader& config);
Architecture glm(const ConfigReader& config);
Architecture glm4(const ConfigReader& config);
Architecture gpt2(const ConfigReader& config);
Architecture granite(const ConfigReader& config);
Architecture granite4(const ConfigReader& config);
Architecture llama(const ConfigReader& config);
Architecture ministral3(const ConfigReader& config);
Architecture mistral(const ConfigReader& config);
Architecture mistral3(const ConfigReader& config);
Architecture olmo2(const ConfigReader& config);
Architecture olmo3(const ConfigReader& config);
Architecture phi3(const ConfigReader& config);
Architecture qwen2(const ConfigReader& config);
Architecture qwen3(const ConfigReader& config);
Architecture qwen3_5(const ConfigReader& config);
Architecture qwen3_5_moe(const ConfigReader& config);
Architecture qwen3_moe(const ConfigReader& config);

/// Refuses the keys that would change any family's mathematics.
void refuse_other_mathematics(const ConfigReader& config);
Architecture smollm3(const ConfigReader& config);
}  // namespace family

}  // namespace troupe
