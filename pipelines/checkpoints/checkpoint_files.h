#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "engines/hub/model_source.h"
#include "engines/model/head.h"
#include "engines/weights/lora_settings.h"
#include "messages/checkpoint.h"
#include "pipelines/checkpoints/checkpoint_store.h"

/// Converts between a Checkpoint and the files of its folder.
namespace troupe {

struct CheckpointModels {
  ModelSource policy;
  std::optional<ModelSource> critic;
  LoraSettings lora;             ///< With a rank, each trainer is saved as a PEFT adapter.
  std::uint64_t seed = 0;        ///< Seeds a built-in base model's random weights.
  Head head = Head::policy;      ///< The head of Checkpoint::policy. A server saves a critic alone, in that member.
  bool is_reward_model = false;  ///< Checkpoint::policy then has a value head, and is saved where a policy is.
};

/// Fills an empty folder and syncs all of it. `notes` are further files, by name.
void write_checkpoint(const std::filesystem::path& folder, const Checkpoint& checkpoint, const CheckpointModels& models,
                      const std::map<std::string, std::string>& notes);

/// The checkpoint's tensors stay on disk until they are read.
Checkpoint read_checkpoint(const WholeCheckpoint& whole, const CheckpointModels& models);

}  // namespace troupe
