#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "engines/devices/placement.h"
#include "engines/hub/model_source.h"
#include "engines/model/head.h"
#include "messages/weights.h"

namespace troupe {

/// What a run's other parts must know of a model.
struct ModelSummary {
  std::int64_t vocabulary_size = 0;
  std::int64_t context_length = 0;
  std::int64_t parameters = 0;
  std::int64_t kv_bytes_per_token = 0;
  std::int64_t state_bytes = 0;  ///< Of one sequence's recurrent state.
  bool has_experts = false;
};

/// Checks the config, and the name, type and shape of every tensor in the weight files that are present, without
/// reading any weights. Throws InputError.
ModelSummary inspect_model(const ModelSource& source, Head head = Head::policy);

/// The policy's weights, ready for an inference engine. Only a built-in model uses `seed`.
std::shared_ptr<const NamedTensors> load_policy(const ModelSource& source, Placement placement, std::uint64_t seed);

/// All that sampling needs of a trainer's snapshot. In bf16 on a CPU that leaves out the fp32 master weights.
std::shared_ptr<const NamedTensors> without_master_weights(std::shared_ptr<const NamedTensors> snapshot);

enum class StorageType : std::uint8_t { fp32, fp16, bf16 };

/// Writes a Hugging Face folder with the source's config and tokenizer. It appears whole or not at all. A value
/// head is written as a sequence classifier's, without its bias.
void export_policy(const ModelSource& source, const NamedTensors& weights, StorageType type,
                   const std::filesystem::path& folder, Head head = Head::policy);

}  // namespace troupe
