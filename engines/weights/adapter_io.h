#pragma once

#include <cstdint>
#include <filesystem>

#include "engines/weights/lora_settings.h"
#include "engines/weights/model_io.h"

/// Exports of a LoRA trainer's snapshot. `lora` and `seed` are the trainer's. A folder appears whole or not at all.
namespace troupe {

/// In PEFT's format and in fp32, with the source's tokenizer.
void export_adapter(const ModelSource& source, const NamedTensors& adapter, const LoraSettings& lora,
                    std::uint64_t seed, const std::filesystem::path& folder, Head head = Head::policy);

/// As `export_policy`, of the source's base with the adapter merged in. A tied head that is adapted becomes untied.
void export_merged(const ModelSource& source, const NamedTensors& adapter, const LoraSettings& lora, std::uint64_t seed,
                   StorageType type, const std::filesystem::path& folder, Head head = Head::policy);

}  // namespace troupe
