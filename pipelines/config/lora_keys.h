#pragma once

#include <optional>
#include <string>

#include "pipelines/config/config.h"

/// The keys under model.lora, and their part of the rules in rules.h.
namespace troupe {

class KeyTable;

/// Within the section `model`.
void add_lora_keys(KeyTable& table, LoraSettings& lora);

void derive_lora_rates(Config& config);

std::optional<std::string> why_lora_key_unused(const std::string& key, const Config& config);

/// Checks the keys against a model that is to be trained, and any adapter that it has.
void check_lora_keys(const Config& config, const ModelSource& model, Head head, Diagnostics& diagnostics);

}  // namespace troupe
