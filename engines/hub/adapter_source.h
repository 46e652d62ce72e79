#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engines/hub/model_source.h"

/// A model that is a PEFT adapter on top of another.
namespace troupe {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

bool has_adapter(const ModelSource& source);

/// Nullopt if there is no adapter, or if the base's weights have not been downloaded.
std::optional<std::filesystem::path> adapter_weights(const ModelSource& source);

std::vector<std::filesystem::path> base_weights(const ModelSource& source);

/// The folder or hub name of the model without its adapter, as transformers takes it: with no @REVISION. Throws
/// InputError.
std::string base_name(const ModelSource& source);

/// The base model's commit once it has been opened from the hub, and otherwise any revision in the adapter's config.
std::string base_revision(const ModelSource& source);

/// Merges an adapter's files with its base's. The adapter's tokenizer and template, if any, take precedence.
ModelSource on_base(ModelSource adapter, ModelSource base);

}  // namespace troupe
