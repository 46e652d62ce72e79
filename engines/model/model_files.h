#pragma once

#include <cstdint>
#include <filesystem>

#include "engines/model/model_io.h"
#include "engines/model/model_weights.h"

/// Between a model's tensors and a Hugging Face folder.
namespace troupe {

inline constexpr const char* weights_file = "model.safetensors";

/// Reads the source's tensors. Those it lacks, which are a built-in model's or a new value head, are drawn from `seed`.
ModelWeights::SlotReader slot_reader(const ModelSource& source, const ModelLayout& layout, std::uint64_t seed);

ModelWeights read_weights(const std::filesystem::path& file, const ModelLayout& layout, Placement placement);

void write_weights(const std::filesystem::path& file, const ModelLayout& layout, const NamedTensors& tensors,
                   StorageType type);

/// Writes the weights with the source's config and tokenizer into an existing folder.
void write_model(const std::filesystem::path& folder, const ModelSource& source, const ModelLayout& layout,
                 const NamedTensors& tensors, StorageType type);

}  // namespace troupe
